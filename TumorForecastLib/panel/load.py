"""Section 1: the 4DCT."""

import qt
import slicer
import slicer.util

from TumorForecastLib.io.ct4d.listing import AMBIGUOUS_SET, UNKNOWN_ORDER
from TumorForecastLib.io.inventory import Inventory
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.section import Section, list_notes
from TumorForecastLib.scene import dicom_database
from TumorForecastLib.scene.nodes import Node
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.sources import ScanSource
from TumorForecastLib.storage.case_directory import CaseDirectory

_ALL_VOLUMES = "volumes"
_NO_STUDY_TEXT = "No CT study in the database"
_PROMPTS_BY_PROBLEM_KIND = {
    UNKNOWN_ORDER: "The series carry no phase label. Put them in order above, then press Load.",
    AMBIGUOUS_SET: "This folder holds several scans. Choose one above, then press Load.",
}


class LoadSection(Section):
    title = "1. Load 4DCT"
    step = "phases"

    def create_widgets(self) -> None:
        self._source: ScanSource = None
        self._inventory: Inventory | None = None
        self._is_source_loaded = False
        self._phase_order: list[int] = []
        directory_button = self.create_action_button(
            "Folder...",
            "A DICOM export, or a folder of NRRD, NIfTI or MHA phases",
            self._choose_directory,
            on_success=self._show_inventory,
        )
        files_button = self.create_action_button(
            "Files...",
            "One file for each phase, or one 4D file",
            self._choose_files,
            on_success=self._show_inventory,
        )
        self.demo_button = self.create_action_button(
            "Load demo", "A breathing phantom with its GTV", self._load_demo
        )
        open_button = self.create_action_button(
            "Open case...", "A case folder from the panel, the console or batch", self._open_case
        )
        self.form.addRow(
            widgets.create_row(directory_button, files_button, self.demo_button, open_button)
        )

        self._scene_source = fields.create_choice_field()
        self._scene_source.widget.setToolTip("A volume sequence, or volumes, in the scene")
        scene_button = self.create_action_button(
            "From scene",
            "Take the 4DCT from the scene",
            self._choose_scene_source,
            on_success=self._show_inventory,
        )
        self.form.addRow(widgets.create_row(self._scene_source.widget, scene_button))
        self.dicom_study = fields.create_choice_field([("", _NO_STUDY_TEXT)])
        self.dicom_study.widget.setToolTip("A study that Slicer's DICOM module has imported")
        database_button = self.create_action_button(
            "From DICOM database",
            "Take the 4DCT and its structures from this study",
            self._choose_dicom_study,
            on_success=self._show_inventory,
        )
        self.form.addRow(widgets.create_row(self.dicom_study.widget, database_button))
        self.add_field(
            "breath_hold",
            "Breath-hold",
            "The scan is one CT, of a patient in breath-hold or of a phantom. Tick this before loading.",
            fields.create_flag_field("One CT, not a 4DCT"),
            is_advanced=False,
        )
        self.fields["breath_hold"].sender.connect(
            "toggled(bool)", lambda _: self.host.schedule_refresh()
        )
        self._series_set = fields.create_choice_field()
        self._series_set.widget.connect(
            "activated(int)",
            lambda _: self.host.run_action(self, self._inspect_source, self._show_inventory),
        )
        self.form.addRow(self._series_set.widget)

        self.table = widgets.create_table()
        self._ordering_row = widgets.create_row(
            widgets.create_button(
                "Up", "Move the selected phase earlier in the cycle", lambda: self._move_phase(-1)
            ),
            widgets.create_button(
                "Down", "Move the selected phase later in the cycle", lambda: self._move_phase(1)
            ),
            self.create_action_button(
                "Load",
                "Load the phases in the order shown",
                self._load_phases,
                on_success=self._mark_source_loaded,
            ),
        )
        self._cine_button = self.create_cine_button(
            "Play the cine", "Play or pause the scanned phases", "phases/browser", "phases"
        )
        self.problems = widgets.create_label()
        for widget in (self.table, self._ordering_row, self._cine_button, self.problems):
            self.form.addRow(widget)
        self.add_field(
            "folder",
            "Case folder",
            "Where a new case is kept. The default is under Slicer's default scene location.",
            fields.create_path_field("Case folder", is_directory=True, placeholder="A new folder"),
        )

    def update_widgets(self, case: CaseDirectory | None) -> None:
        choices = [
            (node.GetID(), node.GetName())
            for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode")
            if node is not self.logic.nodes["phases/sequence"]
            and node.GetDataNodeClassName() == "vtkMRMLScalarVolumeNode"
        ]
        volumes = self._list_user_volumes()
        if self.fields["breath_hold"].get_value():
            choices = [(node.GetID(), node.GetName()) for node in volumes]
        elif len(volumes) > 1:
            choices.append((_ALL_VOLUMES, f"The scene's {len(volumes)} volumes"))
        widgets.set_choices(self._scene_source.widget, choices or [("", "No 4DCT in the scene")])
        self._fill_table(case)
        inventory = self._inventory
        self._series_set.widget.setVisible(bool(inventory and inventory["sets"]))
        self._ordering_row.setVisible(bool(self._phase_order))
        self._cine_button.setVisible(self.logic.nodes["phases/browser"] is not None)
        lines = []
        if inventory and not self._is_source_loaded:
            problems = zip(inventory["problem_kinds"], inventory["problems"], strict=True)
            lines = [_PROMPTS_BY_PROBLEM_KIND.get(kind, text) for kind, text in problems]
        widgets.set_label_text(self.problems, "\n".join(lines))

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        return [f"Case: {case.path}", *list_notes(case, "phases")]

    def refresh_dicom_studies(self) -> None:
        """List the database's studies. That takes a query for each, so `refresh` does not."""
        choices = [(study.uid, study.description) for study in dicom_database.list_ct_studies()]
        widgets.set_choices(self.dicom_study.widget, choices or [("", _NO_STUDY_TEXT)])

    def clear_source(self) -> None:
        self._source = None
        self._inventory = None
        self._phase_order = []

    def _set_source(self, source: ScanSource) -> Task | None:
        if not source:
            return None
        self.clear_source()
        self._source = source
        widgets.set_choices(self._series_set.widget, [])
        return self._inspect_source()

    def _choose_directory(self) -> Task | None:
        return self._set_source(
            qt.QFileDialog.getExistingDirectory(self.widget, "The 4DCT's folder")
        )

    def _choose_files(self) -> Task | None:
        return self._set_source(
            list(qt.QFileDialog.getOpenFileNames(self.widget, "The 4DCT's files"))
        )

    def _choose_scene_source(self) -> Task | None:
        choice = self._scene_source.get_value()
        if choice == _ALL_VOLUMES:
            return self._set_source(self._list_user_volumes())
        return self._set_source(choice and slicer.mrmlScene.GetNodeByID(choice))

    def _choose_dicom_study(self) -> Task | None:
        self.refresh_dicom_studies()
        return self._set_source(dicom_database.list_study_files(self.dicom_study.get_value() or ""))

    def _inspect_source(self) -> Task:
        return self.logic.inspect(
            self._source, set=self._series_set.get_value(), **self.get_values("breath_hold")
        )

    def _show_inventory(self, task: Task) -> None:
        """List the phases that `task` found, and load them if there is nothing to choose."""
        inventory: Inventory = task.data
        self._inventory = inventory
        self._is_source_loaded = False
        self._phase_order = list(range(len(inventory["phases"])))
        choices = [(str(number), text) for number, text in enumerate(inventory["sets"], 1)]
        widgets.set_choices(self._series_set.widget, choices)
        if not inventory["problems"] and not inventory["sets"]:
            self.host.run_action(self, self._load_phases)

    def _load_phases(self) -> Task:
        assert self._inventory is not None
        has_labels = all(phase["label"] is not None for phase in self._inventory["phases"])
        phase_order = []
        is_reordered = self._phase_order != sorted(self._phase_order)
        if len(self._phase_order) > 1 and (is_reordered or not has_labels):
            phase_order = [f"#{index + 1}" for index in self._phase_order]
        return self.logic.load_4dct(
            self._source,
            self._pop_case_directory(),
            phase_order=phase_order,
            set=self._series_set.get_value(),
            **self.get_values("breath_hold"),
        )

    def _mark_source_loaded(self, _: Task) -> None:
        self._is_source_loaded = True

    def _pop_case_directory(self) -> str | None:
        """Return and clear the field, so that the next patient does not get the same directory."""
        directory: str | None = self.fields["folder"].get_value()
        self.fields["folder"].set_value(None)
        return directory

    def _load_demo(self) -> Task:
        self.clear_source()
        return self.logic.load_demo(self._pop_case_directory())

    def _open_case(self) -> Task | None:
        directory = qt.QFileDialog.getExistingDirectory(self.widget, "A case folder")
        if not directory:
            return None
        task = self.logic.open_case(directory)
        self.clear_source()
        return task

    def _move_phase(self, offset: int) -> None:
        row = self.table.currentRow()
        new_row = row + offset
        if min(row, new_row) >= 0 and max(row, new_row) < len(self._phase_order):
            self._phase_order.insert(new_row, self._phase_order.pop(row))
            self._fill_table(self.logic.case)
            self.table.selectRow(new_row)

    def _list_user_volumes(self) -> list[Node]:
        """List the scalar volumes that do not belong to the module."""
        module_nodes = self.logic.nodes.list_nodes()
        return [
            node
            for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
            if node not in module_nodes and not node.IsA("vtkMRMLLabelMapVolumeNode")
        ]

    def _fill_table(self, case: CaseDirectory | None) -> None:
        rows = []
        if self._inventory:
            phases = [self._inventory["phases"][index] for index in self._phase_order]
            rows += [(phase["label"] or "?", phase["source"]) for phase in phases]
            for item in self._inventory["skipped"]:
                rows.append(("skipped", f"{item['name']}: {item['reason']}"))
        elif case and case.is_done("phases"):
            rows += [(phase.label, "in the case") for phase in case.read_phases()]
        widgets.fill_table(self.table, ("Phase", "Source"), rows)
