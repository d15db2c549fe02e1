"""The manual's examples and links are valid."""

import re
import shlex

import pytest
from support import ROOT

from TumorForecastLib.cli.arguments import build_parser
from TumorForecastLib.io.imagers import read_imager
from TumorForecastLib.study.design import read_design

PAGES = [ROOT / "README.md", ROOT / "Resources/Models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(language):
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_documented_commands_parse():
    lines = re.findall(r"\btumorforecast ([^#\n]+)", "".join(read_code_blocks("sh")))
    commands = {build_parser().parse_args(shlex.split(line)).command for line in lines}
    assert {"demo", "run", "train", "forecast", "evaluate", "study"} <= commands


def test_documented_imager_and_study_files_are_valid(tmp_path):
    file = tmp_path / "example"
    physical, matrix = read_code_blocks("json")
    file.write_text(physical)
    assert read_imager(file).is_rotating
    file.write_text(matrix)
    assert read_imager(file).views[0].project((0, 0, 0)) == pytest.approx((127.5, 95.5))
    example, paper = read_code_blocks("toml")
    file.write_text(paper)
    assert len(read_design(file).patients) == 2
    file.write_text(example)
    assert [patient.treatment is None for patient in read_design(file).patients] == [False, True]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
