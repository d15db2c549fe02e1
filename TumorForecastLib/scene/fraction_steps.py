"""The steps that review delivered fractions, and locate the tumour in a setup image."""

from collections.abc import Sequence
from typing import Any

import msgspec

from TumorForecastLib.core import colours
from TumorForecastLib.core.errors import InputError, require_choice
from TumorForecastLib.core.fraction import LesionLocation
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.session import PathArgument, Session
from TumorForecastLib.storage import fractions

_LOCATED_ROLE = "trajectory/located"


class FractionSteps(Session):
    def add_fraction(self, frames: Sequence[PathArgument], name: str, **options: Any) -> Task:
        """Review one fraction's recordings, store the record as `name`, and play it."""
        if not frames:
            raise InputError("Choose the fraction's recording first.")
        command = self._build_command("fraction", *frames, name=name, **options)
        return self._run_task(
            [command], "frames", on_success=lambda _: self.display.set_fraction(name)
        )

    def list_fractions(self) -> list[fractions.StoredFraction]:
        """List the fractions, each with its `name`, `summary` and `report_path`."""
        return fractions.list_fractions(self._require_case())

    def play_fraction(self, name: str) -> Task:
        """Show a fraction with its PTV: `player.show(frame, comparison="blend")`."""
        require_choice(name, fractions.list_fraction_names(self._require_case()), "fraction")
        return self._run_task([], "frames", on_success=lambda _: self.display.set_fraction(name))

    def report_course(self, **options: Any) -> Task:
        """Write the course report, which sets all fractions side by side."""
        return self._run_task([self._build_command("course", **options)], sync_scene=False)

    def locate(self, images: Sequence[PathArgument], **options: Any) -> Task:
        """Locate each lesion in one image for each view, and mark it. `data` has the result."""
        if not images:
            raise InputError("Choose the setup image first, or one for each view.")
        command = self._build_command("locate", *images, **options)
        return self._run_task([command], "model", on_success=self._mark_locations)

    def _mark_locations(self, task: Task) -> None:
        points = self.nodes.add_node(_LOCATED_ROLE, "vtkMRMLMarkupsFiducialNode", "Located")
        points.CreateDefaultDisplayNodes()
        points.GetDisplayNode().SetSelectedColor(*colours.to_rgb(colours.FORECAST))
        points.GetDisplayNode().SetSliceProjection(True)
        points.SetLocked(True)
        for location in read_locations(task):
            if location.position_mm is not None:
                points.AddControlPoint(*convert_lps_ras(location.position_mm), location.name)


def read_locations(task: Task) -> list[LesionLocation]:
    """Return the result of a finished `locate` task."""
    return msgspec.convert(task.data["lesions"], list[LesionLocation])
