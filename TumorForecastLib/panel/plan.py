"""The choice of an RT Plan, and of one of its isocentres."""

from pathlib import Path

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.plans import read_plan
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.fields import FieldValue
from TumorForecastLib.panel.section import Section
from TumorForecastLib.scene.status_text import format_ras


class PlanChooser:
    """Adds the field "plan" to `section`, and below it a list of that plan's isocentres."""

    def __init__(self, section: Section) -> None:
        self._path = fields.create_path_field("RT Plan", placeholder="Optional")
        section.add_field(
            "plan",
            "RT Plan",
            "Gives the isocentre, the patient's position, the couch angle and the arcs",
            self._path,
            is_advanced=False,
        )
        self.isocentre = fields.create_choice_field()
        self.isocentre.widget.setToolTip("The plan's isocentre, in RAS mm")
        self.isocentre.widget.hide()
        section.form.addRow(self.isocentre.widget)
        self._path.sender.connect(self._path.change_signal, lambda _: self._list_isocentres())

    def get_options(self) -> dict[str, FieldValue]:
        """Return the keywords `plan` and `isocentre`, or none without a plan."""
        if not (path := self._path.get_value()):
            return {}
        if self.isocentre.widget.count > 1 and self.isocentre.get_value() is None:
            raise InputError("This RT Plan has several isocentres. Choose one below its path.")
        return {"plan": path, "isocentre": self.isocentre.get_value(), "patient_position": None}

    def _list_isocentres(self) -> None:
        path = Path(self._path.get_value() or "")
        try:
            isocentres = read_plan(path).isocentres if path.is_file() else ()
        except (InputError, OSError):  # The step reports it.
            isocentres = ()
        choices = [
            (
                ",".join(map(str, item.position_mm)),
                f"Isocentre at {format_ras(item.position_mm)} mm: {item.describe()}",
            )
            for item in isocentres
        ]
        if len(choices) > 1:
            choices.insert(0, ("", f"Choose one of its {len(choices)} isocentres"))
        widgets.set_choices(self.isocentre.widget, choices)
        self.isocentre.widget.setVisible(bool(choices))
