"""The steps of a case on MRML nodes, for the panel, the Python console and batch mode."""

from TumorForecastLib.scene import views
from TumorForecastLib.scene.dialogs import request_confirmation
from TumorForecastLib.scene.fraction_steps import FractionSteps
from TumorForecastLib.scene.live_steps import LiveSteps
from TumorForecastLib.scene.modelling_steps import ModellingSteps
from TumorForecastLib.scene.planning_steps import PlanningSteps
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.tracking_steps import TrackingSteps
from TumorForecastLib.storage import history, results


class Logic(ModellingSteps, TrackingSteps, PlanningSteps, FractionSteps, LiveSteps):
    """Each step runs its command in a worker process, and then updates the scene.

    `options` are the command line's, as keywords: `simulate(frames=100, treatment_day=True)`.
    A step blocks and raises its error, unless `asynchronous` is set: then the caller polls the
    returned `Task`. `listener` receives the progress events. A `phase` is a percentage or "midp".
    """

    def list_history(self) -> list[history.HistoryEntry]:
        """List the replaced results that the case keeps."""
        return history.list_history(self._require_case())

    def restore_result(self, entry_id: int) -> Task:
        """Restore the history entry whose `id` is `entry_id`."""
        return self._run_task([self._build_command("history", restore=entry_id)])

    def clear_history(self, confirm: bool = True) -> Task | None:
        """Delete the history. With `confirm` it asks first, and returns None if the user declines."""
        question = (
            f"Delete the {len(self.list_history())} replaced result(s) that this case keeps? "
            "They cannot be restored afterwards. The current results are not affected."
        )
        if confirm and not request_confirmation(question):
            return None
        return self._run_task([self._build_command("history", clear=True)])

    def use_layout(self) -> None:
        """Switch to the forecast layout, with one X-ray view for each view of the imager."""
        case = self.case
        if (player := self.display.player) is not None:
            views.show_forecast_layout(len(player.frames), player.rotating_view is not None)
        elif case and case.is_done("imager"):
            imager = results.read_case_imager(case)
            views.show_forecast_layout(len(imager.views), imager.is_rotating)
        else:
            views.show_forecast_layout(1)
        self.display.set_mode(self.display.mode, zoom=True)
