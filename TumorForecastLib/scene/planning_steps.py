"""The steps that evaluate the tracker and plan with it."""

from typing import Any

from TumorForecastLib.core.margins import CaseMargins
from TumorForecastLib.core.metrics import CaseMetrics
from TumorForecastLib.core.planning import PLANNING_OPTIONS
from TumorForecastLib.scene import charts
from TumorForecastLib.scene.evaluation_options import (
    is_evaluation_current,
    read_evaluation_options,
)
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.session import PathArgument, Session
from TumorForecastLib.storage import results
from TumorForecastLib.storage.planning import read_margins


class PlanningSteps(Session):
    def export_dicom(self, folder: PathArgument, **options: Any) -> Task:
        """Write the MidP, the GTV and the ITV to the new or empty directory `folder`."""
        return self._run_task([self._build_command("export", out=folder, **options)])

    def rank_angles(self) -> Task:
        """Plot the selected lesion's tracking error by kV source angle. `data` has the ranking."""
        return self._run_task(
            [self._build_command("angles", lesion=self._require_case().read_lesion_name())],
            on_success=lambda task: charts.show_angle_chart(self.nodes, task.data),
            sync_scene=False,
        )

    def rank_proton_angles(self, **options: Any) -> Task:
        """Plot the change in water-equivalent depth by gantry angle. `data` has the ranking."""
        options.setdefault("lesion", self._require_case().read_lesion_name())
        return self._run_task(
            [self._build_command("protons", **options)],
            on_success=lambda task: charts.show_proton_chart(self.nodes, task.data),
            sync_scene=False,
        )

    def evaluate(self, **options: Any) -> Task:
        """Score the network and the baselines. `metrics()` returns the result."""
        return self._run_task([self._build_command("evaluate", **options)])

    def report(self, latency: float | None = None, **options: Any) -> Task:
        """Write the report for `latency` in s.

        `options` are those of `report` and of `evaluate`, and an omitted one keeps the case's
        value. It evaluates first, unless every lesion's evaluation is current and agrees with them.
        """
        case = self._require_case()
        report_options = {name: options.pop(name, None) for name in PLANNING_OPTIONS.values()}
        commands = [self._build_command("report", latency=latency, **report_options)]
        lesions = case.split_by_lesion().values()
        if not all(is_evaluation_current(lesion, options) for lesion in lesions):
            options = read_evaluation_options(case) | options
            commands.insert(0, self._build_command("evaluate", **options))
        return self._run_task(commands)

    def metrics(self) -> CaseMetrics:
        """Read the selected lesion's `metrics.json`."""
        return results.read_metrics(self._require_case())

    def get_margins(self) -> CaseMargins | None:
        """Read the case's `margins.json`, or return None if it has no current report."""
        return read_margins(self._require_case())
