"""Section 2: the GTV."""

import slicer
import slicer.util

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.settings import MIDP
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.lesions import LesionList
from TumorForecastLib.panel.section import Section, list_notes
from TumorForecastLib.panel.segment_editor import EmbeddedSegmentEditor
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.storage.case_directory import CaseDirectory, StepStatus
from TumorForecastLib.storage.schemas import ContourSummary

_SEED_POINT_ROLE = "contour/point"
_VOLUME_EXPLANATION = (
    "The volume on the MidP differs from the drawn one: the smooth motion field that carries the "
    "contour there stretches it with the lung around it, and the result is rounded to whole "
    "voxels. Later steps use the one on the MidP."
)
_STRUCTURE_SOURCE = "structure"


class ContourSection(Section):
    title = "2. Contour GTV"
    step = "contour"
    required_steps = ("phases",)

    def create_widgets(self) -> None:
        self.lesions = LesionList(self, self._start_new_lesion)
        self.form.addRow(self.lesions.widget)
        self._phase = fields.create_choice_field()
        self._phase.widget.setToolTip("The image that the GTV is marked on")
        self._phase.widget.connect(
            "activated(int)", lambda _: self.host.run_action(self, self._show_phase)
        )
        self.form.addRow("On", self._phase.widget)
        seed_button = self.create_action_button(
            "Click the tumour",
            "Then click it in a slice view, and the GTV is grown from there",
            self._start_seed_placement,
            "phases",
        )
        edit_button = self.create_action_button(
            "Draw or edit", "Open the Segment Editor here", self._open_editor, "phases"
        )
        apply_button = self.create_action_button(
            "Apply the drawing", "Take what is drawn as the GTV", self.logic.apply_contour, "phases"
        )
        self.form.addRow(widgets.create_row(seed_button, edit_button, apply_button))
        self.editor = EmbeddedSegmentEditor()
        self.form.addRow(self.editor.widget)

        self._existing_contour = fields.create_choice_field()
        self._existing_contour.widget.setToolTip(
            "A segment in the scene, or a structure in the 4DCT's RTSTRUCT"
        )
        existing_button = self.create_action_button(
            "Import as GTV",
            "Take this segment or structure as the GTV",
            self._use_existing_contour,
            "phases",
        )
        self.form.addRow(widgets.create_row(self._existing_contour.widget, existing_button))
        self.add_field(
            "file",
            "GTV file",
            "A mask, a .seg.nrrd or an RTSTRUCT file",
            fields.create_path_field("GTV file"),
        )
        self.add_field(
            "gtv_name",
            "Name in it",
            "The segment or structure, if there are several",
            fields.create_text_field(),
        )
        self.advanced_form.addRow(
            self.create_action_button(
                "Import the file", "Take the GTV from that file", self._use_file, "phases"
            )
        )

    def get_status(self, case: CaseDirectory | None) -> StepStatus:
        status = super().get_status(case)
        if status.state == "done" and self.logic.display.draft.is_edited:
            return StepStatus(
                "out of date", "the contour was edited, and the case still has the earlier one"
            )
        return status

    def update_widgets(self, case: CaseDirectory | None) -> None:
        self.lesions.refresh(case)
        phase_choices = []
        contour_choices = []
        if case is not None and case.is_done("phases"):
            phase_choices += [(phase.label, f"Phase {phase.label}") for phase in case.read_phases()]
            for name in dict.fromkeys(case.read_records()["phases"].settings["structures"]):
                contour_choices.append((f"{_STRUCTURE_SOURCE}/{name}", f"RTSTRUCT: {name}"))
        if self.logic.nodes["registration/midp"]:
            phase_choices.append((MIDP, "The MidP"))
        widgets.set_choices(self._phase.widget, phase_choices)
        if phase := self.logic.display.draft.phase:
            self._phase.set_value(phase)
        contour_choices += self._list_segment_choices()
        widgets.set_choices(
            self._existing_contour.widget, contour_choices or [("", "No segment or structure")]
        )

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        mask = self.logic.display.draft.extract_mask()
        lines = [f"GTV: {mask.volume_ml:.1f} mL, as drawn."] if mask else []
        if self.logic.display.draft.is_new_lesion:
            lines.append("The next contour adds a lesion. To go back, select one in the list.")
        elif (
            case.is_done("trajectory")
            and case.read_summary("contour", ContourSummary)["phase"] is not None
        ):
            lines.append(_VOLUME_EXPLANATION)
        return lines + list_notes(case, "contour")

    def _list_segment_choices(self) -> list[tuple[str, str]]:
        """List ("NODE_ID/SEGMENT_ID", text) for the segments that do not belong to the module."""
        module_nodes = self.logic.nodes.list_nodes()
        choices = []
        for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
            if node not in module_nodes:
                for segment_id in node.GetSegmentation().GetSegmentIDs():
                    name = node.GetSegmentation().GetSegment(segment_id).GetName()
                    choices.append((f"{node.GetID()}/{segment_id}", f"{node.GetName()}: {name}"))
        return choices

    def _show_phase(self) -> None:
        self.logic.start_contour(self._phase.get_value())

    def _start_new_lesion(self) -> None:
        self.editor.close()
        self.logic.start_new_lesion(self._phase.get_value())

    def _start_seed_placement(self) -> None:
        self._show_phase()
        point = self.logic.nodes.add_node(_SEED_POINT_ROLE, "vtkMRMLMarkupsFiducialNode", "Tumour")
        point.AddObserver(
            point.PointPositionDefinedEvent, lambda *_: self.host.defer_action(self, self._grow_gtv)
        )
        slicer.modules.markups.logic().SetActiveListID(point)
        slicer.modules.markups.logic().StartPlaceMode(False)

    def _grow_gtv(self) -> Task | None:
        point = self.logic.nodes[_SEED_POINT_ROLE]
        if point is None:
            return None
        position_ras = tuple(point.GetNthControlPointPositionWorld(0))
        self.logic.nodes.remove_nodes(_SEED_POINT_ROLE)
        return self.logic.grow_gtv(position_ras, self._phase.get_value())

    def _open_editor(self) -> None:
        self._show_phase()
        draft = self.logic.display.draft
        self.editor.open(draft)
        draft.segmentation.AddObserver(
            slicer.vtkSegmentation.SourceRepresentationModified,
            lambda *_: self.host.schedule_refresh(),
        )

    def _use_existing_contour(self) -> Task:
        source, _, name = (self._existing_contour.get_value() or "").partition("/")
        if not name:
            raise InputError(
                "There is no segment in the scene, and no structure in the 4DCT's folder."
            )
        phase = self._phase.get_value()
        if source == _STRUCTURE_SOURCE:
            return self.logic.use_structure(name, gtv_phase_fallback=phase)
        return self.logic.set_gtv(slicer.mrmlScene.GetNodeByID(source), name, phase)

    def _use_file(self) -> Task:
        return self.logic.use_structure(
            self.require_value("file", "GTV file"),
            gtv_phase_fallback=self._phase.get_value(),
            **self.get_values("gtv_name"),
        )
