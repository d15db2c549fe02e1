"""Text summaries of a case's results, for the terminal and the panel."""

from collections.abc import Iterable

from TumorForecastLib.core.breath_hold import is_breath_hold
from TumorForecastLib.core.metrics import CaseMetrics, MethodMetrics, ScenarioMetrics
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import RegistrationSummary, TrajectorySummary

BASELINE_TITLES = {
    "template_ridge": "Template and ridge",
    "last_position": "Last position",
    "no_motion": "No motion",
}
BASELINE_WIN_PREFIX = "Template and ridge beats the network"
ADE_CAPTION = "Average displacement error (ADE) in mm: 3D (in plane)"


def get_method_titles(scenarios: Iterable[ScenarioMetrics]) -> dict[str, str]:
    """Return the title of each method in `scenarios`, by its key, in display order."""
    if any("network_alone" in scenario["methods"] for scenario in scenarios):
        titles = {"network": "Network and registration", "network_alone": "Network alone"}
        return titles | BASELINE_TITLES
    return {"network": "Network"} | BASELINE_TITLES


def format_ade_headings(metrics: CaseMetrics) -> tuple[str, ...]:
    """Return the column headings of `format_ade_rows(metrics)`."""
    return "Scenario", *get_method_titles(metrics["scenarios"].values()).values()


def format_ade_rows(metrics: CaseMetrics) -> list[tuple[str, ...]]:
    """Return one row for each scenario: its name, then each method's ADE as "3D (in plane)"."""
    methods = get_method_titles(metrics["scenarios"].values())
    return [
        (name, *(_format_ade(scenario["methods"].get(method)) for method in methods))
        for name, scenario in metrics["scenarios"].items()
    ]


def _format_ade(method: MethodMetrics | None) -> str:
    return f"{method['ade_mm']:.2f} ({method['ade_in_plane_mm']:.2f})" if method else ""


def format_model_summary(case: CaseDirectory) -> str:
    """Return one line on the registration's quality, and one on the GTV's trajectory."""
    if is_breath_hold(case.read_phases()):
        text = "Breath-hold CT, with an assumed residual motion."
        if case.is_done("trajectory"):
            text += (
                f"\nGTV of {case.read_summary('trajectory', TrajectorySummary)['gtv_ml']:.1f} mL."
            )
        return text
    checks = case.read_summary("registration", RegistrationSummary)["checks"]
    folded_percent = max(check["folded_percent"] for check in checks)
    inverse_error_mm = max(check["inverse_error_mm"] for check in checks)
    residual_hu = max(check["after_hu"] for check in checks)
    registration = (
        f"MidP of {len(checks)} phases. Folding: {folded_percent:.2f} % of the lung. "
        f"Inverse consistency: {inverse_error_mm:.2f} mm. "
        f"Residual: {residual_hu:.0f} HU (each in the worst phase)."
    )
    if not case.is_done("trajectory"):
        return f"{registration}\nThere is no trajectory yet. Give a GTV, and build the model again."
    trajectory = case.read_summary("trajectory", TrajectorySummary)
    lr_mm, ap_mm, si_mm = trajectory["amplitude_mm"]
    return (
        f"{registration}\nGTV of {trajectory['gtv_ml']:.1f} mL, moving {lr_mm:.1f} LR, "
        f"{ap_mm:.1f} AP and {si_mm:.1f} SI mm. The modelled path is within "
        f"{max(trajectory['path_error_mm']):.2f} mm of the measured one."
    )


def format_baseline_wins(metrics: CaseMetrics) -> list[str]:
    """Return a sentence for each scenario in which `template_ridge` has a significantly lower ADE."""
    sentences = []
    for name, scenario in metrics["scenarios"].items():
        interval_mm = scenario["gain_over_rival_ci95_mm"]
        if interval_mm is not None and interval_mm[1] < 0:
            methods = scenario["methods"]
            sentences.append(
                f"{BASELINE_WIN_PREFIX} in '{name}': ADE {methods['template_ridge']['ade_mm']:.2f} "
                f"mm against {methods['network']['ade_mm']:.2f} mm (95 % CI of the difference: "
                f"{-interval_mm[1]:.2f} to {-interval_mm[0]:.2f} mm)."
            )
    return sentences
