"""The steps from a 4DCT to the motion model, on MRML nodes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.io import images
from TumorForecastLib.scene import convert, dicom_database
from TumorForecastLib.scene.nodes import Node
from TumorForecastLib.scene.runner import Task, build_cli_arguments
from TumorForecastLib.scene.session import PathArgument, Session, find_unused_path
from TumorForecastLib.scene.sources import ScanSource, resolve_source_paths


class ModellingSteps(Session):
    # The 4DCT

    def inspect(self, source: ScanSource, **options: Any) -> Task:
        """List the phases, skipped files and structures of `source` in the task's `data`."""
        command = ["inspect", *self._resolve_paths(source), *build_cli_arguments(**options)]
        return self._run_task([command], sync_scene=False)

    def load_4dct(
        self, source: ScanSource, folder: PathArgument | None = None, **options: Any
    ) -> Task:
        """Load `source` into the case directory `folder`.

        The default is the open case if it was loaded from the same files, and otherwise a new
        directory under Slicer's default scene location.
        """
        paths = self._resolve_paths(source)
        if folder is None:
            folder = self._find_case_loaded_from(paths) or _find_unused_case_path("case")
        command = ["load", *paths, *build_cli_arguments(out=folder, **options)]
        return self._run_task([command], "phases")

    def load_dicom_study(
        self, study_uid: str, folder: PathArgument | None = None, **options: Any
    ) -> Task:
        """Load the 4DCT of the study in Slicer's DICOM database that has this StudyInstanceUID."""
        return self.load_4dct(dicom_database.list_study_files(study_uid), folder, **options)

    def load_demo(self, folder: PathArgument | None = None) -> Task:
        """Load the phantom's phases and GTV into `folder`, or into a new case directory."""
        arguments = build_cli_arguments(out=folder or _find_unused_case_path("demo"))
        return self._run_task([["demo", "--load-only", *arguments]], "contour")

    # The GTV

    def start_contour(self, phase: float | str) -> Node:
        """Show `phase` for contouring, and return the segmentation node to edit."""
        self._require_idle()
        self.display.draft.select_phase(self._require_case(), phase)
        self.display.set_mode("contour")
        return self.display.draft.segmentation

    def grow_gtv(self, point_ras: Sequence[float], phase: float | str, **options: Any) -> Task:
        """Grow the GTV on `phase` from `point_ras`, in RAS mm."""
        point_mm = tuple(convert_lps_ras(point_ras).tolist())
        return self._run_contour_task(gtv_at=point_mm, gtv_phase=phase, **options)

    def set_gtv(
        self, segmentation: Node, segment_id: str, phase: float | str, **options: Any
    ) -> Task:
        """Set the GTV to a segment in the scene that was drawn on `phase`."""
        path = self._export_mask(segmentation, segment_id)
        return self._run_contour_task(gtv=path, gtv_phase=phase, **options)

    def apply_contour(self, **options: Any) -> Task:
        """Set the GTV to the segmentation that `start_contour` returned."""
        return self._run_contour_task(**self._export_draft(), **options)

    def use_structure(self, name_or_file: PathArgument, **options: Any) -> Task:
        """Set the GTV to an RTSTRUCT structure in the 4DCT's directory, or to a file's contour."""
        return self._run_contour_task(keeps_name=False, gtv=name_or_file, **options)

    # Several lesions. The calls above replace the selected one, or with `add=True` add another.

    def list_lesions(self) -> list[str]:
        return self._require_case().list_lesion_names()

    def select_lesion(self, name: str) -> Task:
        """Make `name` the lesion that is contoured, centred in the views and plotted."""
        lesion = self._require_case().select_lesion(name).lesion

        def store_selection(_: Task) -> None:
            self.nodes.set_parameter("lesion", lesion)
            if self.display.draft.is_new_lesion:
                self.display.draft.discard()

        return self._run_task([], self.display.mode, on_success=store_selection)

    def start_new_lesion(self, phase: float | str) -> Node:
        """Return an empty segmentation on `phase`. Until it is applied, contours add a lesion."""
        self._require_idle()
        self.display.draft.start_new_lesion()
        return self.start_contour(phase)

    def rename_lesion(self, name: str, new_name: str) -> Task:
        command = self._build_command("contour", rename=name, lesion_name=new_name)
        index = [*self.list_lesions(), name].index(name)
        return self._run_task([command], on_success=lambda _: self._select_lesion_at(index))

    def remove_lesion(self, name: str) -> Task:
        """Move one of several lesions to the history, with its results."""
        return self._run_task([self._build_command("contour", remove=name)], "contour")

    # The motion model

    def build_model(self, **options: Any) -> Task:
        """Apply any edits of the contour, and build the motion model."""
        commands = [["model", *build_cli_arguments(out=self._require_case().path, **options)]]
        if self.display.draft.is_edited:
            return self._run_contour_task(commands, "model", **self._export_draft())
        return self._run_task(commands, "model")

    def _find_case_loaded_from(self, paths: list[str]) -> Path | None:
        case = self.case
        is_export = Path(paths[0]).is_relative_to(self._temporary_directory.name)
        if is_export or case is None or not case.is_done("phases"):
            return None
        return case.path if case.read_records()["phases"].settings["paths"] == paths else None

    def _resolve_paths(self, source: ScanSource) -> list[str]:
        return resolve_source_paths(source, Path(self._temporary_directory.name, "volumes"))

    def _export_draft(self) -> dict[str, Any]:
        draft = self.display.draft
        if draft.extract_mask() is None or draft.phase is None:
            raise InputError("Nothing is contoured yet. Draw the GTV, or click the tumour.")
        path = self._export_mask(draft.segmentation, draft.segment_id)
        return {"gtv": path, "gtv_phase": draft.phase}

    def _export_mask(self, segmentation: Node, segment_id: str) -> Path:
        path = Path(tempfile.mkdtemp(dir=self._temporary_directory.name), "gtv.nrrd")
        images.write_volume(convert.extract_mask(segmentation, segment_id), path, compress=True)
        return path

    def _run_contour_task(
        self,
        later_commands: Sequence[list[str]] = (),
        mode: str = "contour",
        keeps_name: bool = True,
        **options: Any,
    ) -> Task:
        """Replace the selected lesion or add one, and select the result.

        Without `keeps_name`, a case's only lesion takes the name of the structure that replaces it.
        """
        case = self._require_case()
        names = case.list_lesion_names()
        index = len(names)
        if options.pop("add", self.display.draft.is_new_lesion):
            options["add"] = bool(names)
        elif case.is_done("contour"):
            index = names.index(case.read_lesion_name())
            options["replace"] = names[index] if keeps_name or len(names) > 1 else None
        else:
            index = 0
        commands = [self._build_command("contour", **options), *later_commands]
        return self._run_task(commands, mode, on_success=lambda _: self._select_lesion_at(index))

    def _select_lesion_at(self, index: int) -> None:
        lesions = list(self._require_case().split_by_lesion().values())
        self.nodes.set_parameter("lesion", lesions[index].lesion)


def _find_unused_case_path(prefix: str) -> Path:
    return find_unused_path(Path(slicer.app.defaultScenePath, "TumorForecast"), prefix)
