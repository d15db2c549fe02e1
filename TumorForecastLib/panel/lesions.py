"""The list of a case's lesions, with buttons to add, rename and remove one."""

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.section import Action, Section
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.status_text import format_ras
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import ContourSummary, TrajectorySummary

_HEADINGS = ("Lesion", "Drawn", "On the MidP", "Centre (RAS, mm)")


class LesionList:
    """Clicking a row selects the lesion that the section's other buttons and the views refer to."""

    def __init__(self, section: Section, start_new_lesion: Action) -> None:
        self._logic = section.logic
        self._names: list[str] = []
        self.table = widgets.create_table()
        self.table.connect(
            "cellClicked(int,int)", lambda *_: section.host.run_action(section, self._select_row)
        )
        self.new_name = fields.create_text_field("New name")
        buttons = widgets.create_row(
            section.create_action_button(
                "Add a lesion",
                "Then click, draw or import its GTV below",
                start_new_lesion,
                "contour",
            ),
            section.create_action_button(
                "Remove",
                "Move the selected lesion to the history, with its results",
                lambda: self._logic.remove_lesion(self._get_selected_name()),
                "contour",
            ),
            self.new_name.widget,
            section.create_action_button(
                "Rename",
                "Give the selected lesion this name",
                self._rename_lesion,
                "contour",
                on_success=lambda _: self.new_name.set_value(None),
            ),
        )
        self.widget = widgets.create_column(self.table, buttons)

    def refresh(self, case: CaseDirectory | None) -> None:
        lesions = case.split_by_lesion() if case else {}
        lesions = {name: lesion for name, lesion in lesions.items() if lesion.is_done("contour")}
        self._names = list(lesions)
        widgets.fill_table(self.table, _HEADINGS, list(map(_format_row, lesions, lesions.values())))
        self.table.setCurrentCell(-1, -1)
        for row, lesion in enumerate(lesions.values()):
            if (
                case
                and lesion.lesion == case.lesion
                and not self._logic.display.draft.is_new_lesion
            ):
                self.table.selectRow(row)
        self.widget.setVisible(bool(lesions))

    def _get_selected_name(self) -> str:
        if self.table.currentRow() < 0:
            raise InputError("Select a lesion in the list first.")
        return self._names[self.table.currentRow()]

    def _select_row(self) -> Task:
        return self._logic.select_lesion(self._get_selected_name())

    def _rename_lesion(self) -> Task:
        if not (new_name := self.new_name.get_value()):
            raise InputError("Type the lesion's new name first.")
        return self._logic.rename_lesion(self._get_selected_name(), new_name)


def _format_row(name: str, lesion: CaseDirectory) -> tuple[str, str, str, str]:
    contour = lesion.read_summary("contour", ContourSummary)
    image = "the MidP" if contour["phase"] is None else lesion.read_phases()[contour["phase"]].label
    drawn = f"{contour['volume_ml']:.1f} mL on {image}"
    if not lesion.is_done("trajectory"):
        return name, drawn, "", ""
    trajectory = lesion.read_summary("trajectory", TrajectorySummary)
    return name, drawn, f"{trajectory['gtv_ml']:.1f} mL", format_ras(trajectory["centre_mm"])
