"""Installed outside the checkout, the package is complete and runs."""

import os
import subprocess
import sys

import pytest
from support import ROOT

PIP = [sys.executable, "-m", "pip", "-q"]


def install_package(package, directory):
    """Install `package` under `directory`, and return a function that runs its commands there."""
    site = directory / "site"
    subprocess.run(
        [*PIP, "install", "--no-deps", "--no-compile", "--target", site, package], check=True
    )

    def run_command(*arguments):
        subprocess.run(
            [sys.executable, "-m", "TumorForecastLib", *arguments],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": str(site)},
            check=True,
            capture_output=True,
        )

    return run_command


def list_files(directory):
    paths = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


def test_wheel_has_every_file_and_uses_its_resources(case, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    run_command = install_package(next(tmp_path.glob("*.whl")), tmp_path)
    resources = {f"Resources/{name}" for name in list_files(ROOT / "Resources")}
    expected = list_files(ROOT / "TumorForecastLib") | resources
    assert list_files(tmp_path / "site/TumorForecastLib") == expected
    run_command("report", case.folder.path, "--latency=0.2")
    assert case.folder.read_settings("report", dict)["latency_s"] == 0.2
    run_command("train", case.folder.path, "--checkpoint=starter", "--steps=0")
    assert "Multi-patient" in case.folder.read_summary("network", dict)["description"]


def test_package_from_git_runs_the_demo(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout")
    install_package(f"git+{ROOT.as_uri()}", tmp_path)(
        "demo", "--out", "demo", "--steps=0", "--sequences=1"
    )
    assert (tmp_path / "site/TumorForecastLib/Resources/Models/starter.safetensors").is_file()
    assert (tmp_path / "demo/report.html").is_file()
    assert len(list(tmp_path.glob("demo/fractions/*/report.html"))) == 1
