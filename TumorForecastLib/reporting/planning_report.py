"""The planning report: one self-contained HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.margins import STRATEGY_TITLES, LesionMargins
from TumorForecastLib.core.planning import PLANNING_FIELDS, Planning
from TumorForecastLib.evaluation import angles, margins, strategies, tracker_error
from TumorForecastLib.evaluation.conclusion import MAX_LOST_PERCENT
from TumorForecastLib.evaluation.protons import ProtonAngle
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.projections.recording import open_stack
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.reporting import figures, forecast_figures, model_figures, planning_figures
from TumorForecastLib.reporting.pages import render_page
from TumorForecastLib.reporting.planning_text import HEADLINES
from TumorForecastLib.reporting.summaries import (
    BASELINE_WIN_PREFIX,
    format_baseline_wins,
    get_method_titles,
)
from TumorForecastLib.simulation import fraction_paths
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import (
    PhasesSummary,
    RegistrationSummary,
    TrajectorySummary,
)


@dataclass(frozen=True, eq=False)
class LesionResults:
    directory: CaseDirectory
    """The case, as this lesion reads it."""
    model: MotionModel
    lesion: Lesion
    margins: LesionMargins
    angle_profile: angles.AngleProfile | None
    proton_angles: Sequence[ProtonAngle]
    """The best first. Empty without a breathing cycle."""


class Evidence(NamedTuple):
    """What a scenario's frames are made from."""

    tag: str
    description: str


EVIDENCE = {
    "planning": Evidence(
        "Circular",
        "The planning model with the paper's regular breathing. One model makes the training "
        "frames, the test frames and the truth.",
    ),
    "irregular": Evidence(
        "Simulated",
        "The planning model with irregular breathing. It tests forecasting, not localization.",
    ),
    "treatment": Evidence(
        "Simulated",
        "A changed patient, breathing regularly: setup error, baseline shift, deformation, size "
        "and amplitude. Training saw changes of the same kind.",
    ),
    "treatment-irregular": Evidence(
        "Simulated", "A changed patient, irregular breathing and a noisy detector together."
    ),
    "obstructed": Evidence(
        "Simulated",
        "A noisy treatment day with irregular breathing, and one obstruction of a kind that "
        "training does not contain, such as a couch rail, clips, a collimator blade or dead rows.",
    ),
    "measured": Evidence(
        "Computed from the 4DCT",
        "DRRs of the scanned phases themselves, with the tumour located in each without the "
        "fields. It shows what the model misses, from this one breath only.",
    ),
    "repeat": Evidence(
        "Second scan",
        "DRRs of a second 4DCT, aligned on bone, through its own motion model. The anatomy is "
        "real; the breathing is simulated.",
    ),
    "cbct": Evidence(
        "Simulated",
        "The setup CBCT of a changed patient with irregular breathing and a noisy detector, after "
        "its first quarter turn.",
    ),
    "arc": Evidence(
        "Simulated", "The treatment arc after that CBCT and a couch shift, with MV scatter."
    ),
}


def render_report(
    lesions: Sequence[LesionResults], facts: Mapping[str, str], latency_s: float, planning: Planning
) -> str:
    """Return the HTML report of evaluated `lesions`. `facts` identify the case, by their titles."""
    case = lesions[0].directory
    imager = results.read_case_imager(case)
    with matplotlib.rc_context(figures.STYLE):
        sections = [_create_section(item, imager, latency_s, planning) for item in lesions]
    # An earlier version's notes announce a baseline's win without testing its significance.
    notes = [note for note in case.read_notes() if BASELINE_WIN_PREFIX not in note]
    scan = case.read_summary("phases", PhasesSummary)
    return render_page(
        "report.html",
        footer=" \u00b7 ".join(filter(None, (planning.label, f"Scan {scan['scan_id']}"))),
        facts=facts,
        sections=sections,
        notes=notes,
        scan=scan,
        phases=case.read_phases(),
        checks=case.read_summary("registration", RegistrationSummary)["checks"],
        imager=imager,
        latency_s=latency_s,
        planning=planning,
        planning_fields=PLANNING_FIELDS,
        headlines=HEADLINES,
        strategy_titles=STRATEGY_TITLES,
        evidence=EVIDENCE,
        recipe={
            "systematic_factor": margins.SYSTEMATIC_FACTOR,
            "isodose_factor": margins.compute_isodose_factor(planning.isodose_percent),
            "fraction_count": fraction_paths.SIMULATED_FRACTION_COUNT,
            "drift_mm": (planning.drift_mm * fraction_paths.DRIFT_RATIOS).tolist(),
            "motion_scale_percent": 100 * strategies.MOTION_SCALE_SD,
            "min_bias_mm": tracker_error.MIN_BIAS_SD_MM,
            "max_lost_percent": MAX_LOST_PERCENT,
        },
    )


def _create_section(
    item: LesionResults, imager: Imager, latency_s: float, planning: Planning
) -> dict[str, Any]:
    """Return the template's values for one lesion."""
    case = item.directory
    metrics = results.read_metrics(case)
    trajectory = case.read_summary("trajectory", TrajectorySummary)
    scenario_name = tracker_error.get_margin_scenario_name(metrics)
    scenario = metrics["scenarios"][scenario_name]
    horizon_index = int(np.abs(HORIZONS_S - latency_s).argmin())
    has_one_view = any(metrics["depth_axis"])
    phase_labels = [phase.label for phase in case.read_phases()]
    plots = {
        "volumes": planning_figures.plot_volumes(item.margins),
        "midp": model_figures.plot_midp(item.model, item.lesion),
        "drrs": _plot_case_drrs(case, imager, item.lesion),
        "forecast": forecast_figures.plot_forecast(scenario["first"], horizon_index),
        "worst": forecast_figures.plot_forecast(scenario["worst"], len(HORIZONS_S) - 1),
        "horizons": forecast_figures.plot_horizon_errors(metrics["scenarios"], has_one_view),
    }
    if metrics["stress"]:
        plots["stress"] = forecast_figures.plot_stress_tests(metrics["stress"])
    if item.proton_angles:
        plots["protons"] = planning_figures.plot_proton_angles(item.proton_angles)
    if not item.model.cycle.is_breath_hold:
        plots["trajectory"] = model_figures.plot_trajectory(
            item.lesion, np.array(trajectory["measured_mm"]), phase_labels
        )
    sectors = []
    arcs = []
    if (profile := item.angle_profile) is not None:
        plots["angles"] = planning_figures.plot_angle_errors(profile, planning.tolerance_mm)
        sectors = profile.find_avoided_sectors(planning.tolerance_mm)
        arcs = [(arc, angles.compute_avoided_percent(arc, sectors)) for arc in profile.arcs]
    return {
        "results": item,
        "margins": item.margins,
        "notes": [*item.margins.notes, *format_baseline_wins(metrics)],
        "trajectory": trajectory,
        "metrics": metrics,
        "scenario_name": scenario_name,
        "has_one_view": has_one_view,
        "method_titles": get_method_titles(metrics["scenarios"].values()),
        "sectors": sectors,
        "arcs": arcs,
        "figure_uris": {name: figures.encode_data_uri(figure) for name, figure in plots.items()},
    }


def _plot_case_drrs(case: CaseDirectory, imager: Imager, lesion: Lesion) -> Figure:
    """Plot the frames with the lowest, the median and the highest SI position."""
    truth = results.read_truth(case)
    rows = []
    for fixed_view, path in zip(imager.views, case.list_files("drr", ".nrrd"), strict=True):
        stack = open_stack(path)
        angles_deg = stack.source_angles_deg
        views = [fixed_view] * stack.frame_count
        if imager.rotating_view is not None and angles_deg is not None:
            views = list(map(imager.rotating_view.create_view, angles_deg))
        by_height = np.argsort(truth.positions_mm[: stack.frame_count, 2]).tolist()
        # A half-fan scan has the tumour on its panel for only part of the turn.
        shown = [index for index in by_height if views[index].contains(lesion.centroid_mm)]
        shown = shown or by_height
        panels = []
        for name, rank in (("lowest", 0), ("midway", len(shown) // 2), ("highest", -1)):
            index = shown[rank]
            title = f"{fixed_view.name[:20]}: {name}, {truth.time_s[index]:.1f} s"
            if angles_deg is not None:
                title += f", source at {angles_deg[index]:.0f}\u00b0"
            counts = stack.read_pixels(index)
            position_mm = truth.positions_mm[index]
            panels.append(model_figures.DrrPanel(title, views[index], counts, position_mm))
        rows.append(panels)
    return model_figures.plot_drrs(rows, lesion)
