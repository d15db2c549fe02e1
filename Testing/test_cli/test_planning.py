import json

import pytest

from TumorForecastLib import InputError, Planning
from TumorForecastLib.evaluation import angles
from TumorForecastLib.storage.planning import read_planning


def test_report_stores_settings_and_shows_ranked_angles(case, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(angles, "FIXED_SOURCE_ANGLES_DEG", (0, 90))
    monkeypatch.setattr(angles, "FIXED_DAY_COUNT", 2)
    directory = case.folder.path
    assert "Source angles to avoid" in cli("angles", directory)[1]
    monkeypatch.delattr(angles, "measure_fixed_angle")
    rows = {row["angle_deg"]: row for row in case.rank_angles()}
    assert 0 < rows[0]["mean_mm"] < rows[0]["p95_mm"] < 2
    assert rows[0]["unseen_motion_mm"] > 2 > rows[90]["unseen_motion_mm"]

    table = tmp_path / "table.csv"
    table.write_text("HU,RSP\n-1000,0\n0,1.08\n1000,1.6\n")
    label = '</style><script>"Ü"'
    options = ("--isodose", 65, "--latency", 0.2, "--label", label, "--fraction-minutes", 1)
    code, text = cli("report", directory, *options, "--tolerance", 0.1, "--stopping-power", table)
    assert code == 0 and "Gating: " in text
    table.unlink()
    page = case.report().read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page and "user's table of 3 rows" in page
    assert "<b>65 %</b>" in page and "(the whole turn)" in page
    stored = json.loads((directory / "margins.json").read_text())
    assert (stored["settings"]["isodose_percent"], stored["settings"]["latency_s"]) == (65, 0.2)
    (lesion,) = stored["lesions"]
    assert list(lesion["strategies"]) == ["itv", "midp", "gating", "tracking"]
    (values,) = case.get_margins().lesions
    assert list(values.strategies["midp"].margin_mm) == lesion["strategies"]["midp"]["margin_mm"]

    assert "geometry, not dose" in cli("protons", directory)[1]
    depths_mm = [
        max(row["depth_mm"] for row in case.rank_proton_angles(choice))
        for choice in (None, "default")
    ]
    assert depths_mm[0] / depths_mm[1] == pytest.approx(1.08, abs=0.02)

    manifest = json.loads((directory / "case.json").read_bytes())
    manifest["steps"]["phases"]["summary"]["scan_id"] = "another scan"
    (directory / "case.json").write_text(json.dumps(manifest))
    planning = read_planning(case.folder)[1]
    assert (planning.label, planning.isodose_percent) == ("", 65)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--isodose", 0.8), "--isodose is 0.8"),
        (("--setup-random", "nan"), "--setup-random is nan"),
        (("--label", "x" * 200), "--label has 200 characters"),
        (("--stopping-power", "absent.csv"), "no file absent.csv"),
    ],
)
def test_invalid_option_is_refused_and_keeps_report(case, cli, options, expected):
    code, text = cli("report", case.folder.path, *options)
    assert code == 2 and expected in text and case.folder.is_done("report")


def test_fraction_count_must_be_integer():
    with pytest.raises(InputError, match="fraction_count"):
        Planning(fraction_count=2.5)
