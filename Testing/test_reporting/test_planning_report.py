import json
import re
from copy import deepcopy
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

from TumorForecastLib import Evaluation, ImagerChoice, Planning, Simulation, TraceFile
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.presets import PRESETS, create_preset_imager
from TumorForecastLib.geometry.rotating_view import Arc, RotatingView
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.reporting import forecast_figures, model_figures, summaries
from TumorForecastLib.reporting.planning_report import EVIDENCE
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory

FIXED_SCENARIOS = [name for name in EVIDENCE if name not in ("cbct", "arc")]
SHORT_FRACTIONS = Planning(fraction_minutes=1)


@pytest.fixture
def metrics(finished_case):
    """Metrics with every scenario, in which the network alone has an ADE of 7.77 mm."""
    metrics = results.read_metrics(CaseDirectory(finished_case))
    scenario = metrics["scenarios"]["treatment-irregular"]
    network = scenario["methods"]["network"]
    scenario["methods"]["network_alone"] = network | {"ade_mm": 7.77, "ade_in_plane_mm": 6.66}
    metrics["scenarios"] = {name: deepcopy(scenario) for name in FIXED_SCENARIOS}
    return metrics


def extract_text(report_path):
    return " ".join(re.sub(r"<[^>]*>", " ", report_path.read_text(encoding="utf-8")).split())


def test_report_is_self_contained_and_escapes_view_names(case, tmp_path):
    imager = results.read_case_imager(case.folder).to_json()
    imager["views"][0]["name"] = "<script>$\\x$"
    (tmp_path / "room.json").write_text(json.dumps(imager))
    time_s = np.arange(80) / 5
    write_csv(
        tmp_path / "belt.csv", ["time_s", "belt"], np.column_stack([time_s, np.sin(1.7 * time_s)])
    )
    trace = TraceFile(tmp_path / "belt.csv", "up")
    case.simulate(ImagerChoice(tmp_path / "room.json"), Simulation(frames=10, trace=trace))
    case.evaluate(Evaluation(1, trace), "starter")
    page = case.report(0.25, SHORT_FRACTIONS).read_text(encoding="utf-8")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, attributes))
    parser.feed(page)
    urls = [value for _, attributes in tags for key, value in attributes if key in ("src", "href")]
    assert len(urls) == 9 and all(url.startswith("data:image/png") for url in urls)
    assert "script" not in dict(tags) and "&lt;script&gt;" in page
    assert "Would tracking help this patient?" in page and "fractions of a recorded trace" in page
    assert "latency of 0.25 s" in page and "upper bounds" not in page


def test_report_shows_optional_metrics_and_defines_its_terms(case, metrics, monkeypatch):
    scenarios = metrics["scenarios"]
    scenarios["obstructed"]["methods"]["network"] |= {
        "lost_percent": 5,
        "lost_by_reason_percent": {"low_contrast": 3, "frozen": 0, "outlier": 2},
    }
    format_1_metrics = scenarios["treatment-irregular"]["methods"]["network"]
    del format_1_metrics["systematic_visible_by_horizon_mm"]
    format_1_metrics |= {"systematic_by_horizon_mm": [[6, 8, 0]] * 6, "lost_percent": 0}
    metrics["depth_axis"] = [0.6, 0.8, 0]
    monkeypatch.setattr(results, "read_metrics", lambda case: metrics)
    text = extract_text(case.report(0.3, SHORT_FRACTIONS))
    assert text.count("Network alone 7.77") == len(FIXED_SCENARIOS)
    assert "5.0 % of frames lost (low contrast 3.0 %, outlier 2.0 %);" in text
    assert "gating and tracking are upper bounds" in text and "cannot decide" in text
    assert "in-plane radius" in text and "tumorforecast angles" in text and "Acquired" not in text
    for abbreviation, term in (("ADE", "average"), ("FDE", "final")):
        assert text.partition(abbreviation)[0].endswith(f"{term} displacement error (")


def test_rotating_report_gives_sectors_along_arcs(case, metrics, monkeypatch):
    geometry = PRESETS["ap"].geometry
    setup = PatientSetup(tuple(case.get_trajectory_mm()[0]))
    imager = Imager.from_rotating_view(RotatingView("kV", geometry, setup, -90, (Arc(180, 100),)))
    arc = metrics["scenarios"]["treatment"]
    arc["by_angle"] = [
        {"source_angle_deg": angle, "mean_mm": 0.5, "p95_mm": 1.0, "lost_percent": 0.0}
        for angle in range(0, 360, 20)
    ]
    arc["by_angle"][6] |= {"mean_mm": None, "p95_mm": None, "lost_percent": 100.0}
    metrics |= {"scenarios": {"cbct": arc, "arc": arc}, "stress": {}, "depth_axis": [0, 0, 0]}
    monkeypatch.setattr(results, "read_metrics", lambda case: metrics)
    monkeypatch.setattr(results, "read_case_imager", lambda case: imager)
    text = extract_text(case.report(planning=SHORT_FRACTIONS))
    assert "Avoid the gantry angles 200&deg; to 220&deg;." in text
    assert "1 180 280 clockwise 0 20" in text and "Stress tests" not in text
    worst = case.rank_angles()[-1]
    assert (worst["angle_deg"], worst["gantry_angle_deg"], worst["is_avoided"]) == (120, 210, True)


def test_horizon_figure_has_each_method_in_each_scenario(metrics):
    figure = forecast_figures.plot_horizon_errors(metrics["scenarios"])
    line_counts = {axes.get_title(): len(axes.lines) for axes in figure.axes if axes.axison}
    assert line_counts == dict.fromkeys(FIXED_SCENARIOS, 5)


def test_ade_table_has_network_alone_column_only_if_present(metrics):
    def get_first_row():
        headings = summaries.format_ade_headings(metrics)
        return dict(zip(headings, summaries.format_ade_rows(metrics)[0], strict=True))

    assert get_first_row()["Network alone"] == "7.77 (6.66)"
    for scenario in metrics["scenarios"].values():
        del scenario["methods"]["network_alone"]
    assert list(get_first_row())[:3] == ["Scenario", "Network", "Template and ridge"]


@pytest.mark.parametrize(
    ("interval_mm", "expected_count"), [(None, 0), ([-0.3, 0.1], 0), ([-0.3, -0.1], 1)]
)
def test_baseline_wins_only_outside_its_interval(metrics, interval_mm, expected_count):
    scenario = metrics["scenarios"]["planning"]
    scenario["gain_over_rival_ci95_mm"] = interval_mm
    scenario["methods"]["template_ridge"]["ade_mm"] = 0
    sentences = summaries.format_baseline_wins({"scenarios": {"planning": scenario}})
    assert len(sentences) == expected_count


def test_silhouette_of_sphere_has_its_radius():
    directions = np.random.default_rng(0).normal(size=(4000, 3))
    surface_mm = 10 * directions / np.linalg.norm(directions, axis=1, keepdims=True) + [5, 0, 20]
    view = create_preset_imager("paper", [0, 0, 0]).views[0]
    axes = Figure().subplots()
    model_figures.draw_silhouette(axes, view, surface_mm, "red")
    outline_px = axes.collections[0].get_paths()[0].vertices
    radii_mm = 1.5 * np.linalg.norm(outline_px - view.project([5, 0, 20]), axis=1)
    assert radii_mm == pytest.approx(10, abs=0.5)
