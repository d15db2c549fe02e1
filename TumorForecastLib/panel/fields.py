"""Input fields that get and set JSON values. None stands for the default."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import qt

from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.panel import widgets
from TumorForecastLib.panel.widgets import Widget

FieldValue = Any
"""A str, a number, a bool, a list of str or None, depending on the field."""
_PATH_LIST_HEIGHT_PX = 58


@dataclass(frozen=True)
class Field:
    widget: Widget
    get_value: Callable[[], FieldValue]
    set_value: Callable[[FieldValue], None]
    sender: Widget
    change_signal: str
    """The signature of the signal that `sender` emits when the value changes."""


def create_choice_field(choices: Sequence[tuple[str, str]] = ()) -> Field:
    """Create a combo box of (value, text) pairs. The value "" reads as None."""
    box = qt.QComboBox()
    box.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    widgets.set_choices(box, choices)
    return Field(
        box,
        lambda: box.itemData(box.currentIndex) or None,
        lambda value: box.setCurrentIndex(max(box.findData(value or ""), 0)),
        box,
        "currentIndexChanged(int)",
    )


def create_number_field(
    minimum: float,
    maximum: float,
    suffix: str = "",
    decimals: int = 0,
    default: float | None = None,
    none_text: str = "Automatic",
) -> Field:
    """Create a spin box. Without a `default` it starts below `minimum`, which reads as None."""
    resolution = 10.0**-decimals
    initial_value = minimum - resolution if default is None else default
    box = qt.QDoubleSpinBox()
    box.setDecimals(decimals)
    box.setSingleStep(min(1, (maximum - minimum) / 20))
    box.setSuffix(suffix)
    box.setRange(min(minimum, initial_value), maximum)
    box.setSpecialValueText(none_text if default is None else "")
    box.setValue(initial_value)
    return Field(
        box,
        lambda: (
            None if box.value < minimum - resolution / 2 else round(box.value, decimals or None)
        ),
        lambda value: box.setValue(initial_value if value is None else value),
        box,
        "valueChanged(double)",
    )


def create_flag_field(text: str = "") -> Field:
    box = qt.QCheckBox(text)
    return Field(
        box, lambda: box.checked, lambda value: box.setChecked(bool(value)), box, "toggled(bool)"
    )


def create_text_field(placeholder: str = "") -> Field:
    """Create a line edit."""
    edit = qt.QLineEdit()
    edit.setPlaceholderText(placeholder)
    return Field(
        edit,
        lambda: _strip_path(edit.text) or None,
        lambda value: edit.setText(value or ""),
        edit,
        "textChanged(QString)",
    )


def create_point_field(placeholder: str) -> Field:
    """Create a line edit that shows "R, A, S". Its value is "X,Y,Z" in LPS, as commands take it."""
    field = create_text_field(placeholder)
    return replace(
        field,
        get_value=lambda: _convert_point_text(field.get_value(), ","),
        set_value=lambda value: field.set_value(_convert_point_text(value, ", ")),
    )


def _convert_point_text(text: str | None, separator: str) -> str | None:
    """Convert between RAS and LPS. Any other text is returned as it is, for the step to refuse."""
    try:
        x_mm, y_mm, z_mm = map(float, (text or "").strip("()[] ").replace("\u2212", "-").split(","))
    except ValueError:
        return text
    return separator.join(map(str, (convert_lps_ras((x_mm, y_mm, z_mm)) + 0.0).tolist()))


def create_path_list_field(title: str, placeholder: str) -> Field:
    """Create an editable list of paths, one on each line, with buttons that add to it."""
    edit = qt.QPlainTextEdit()
    edit.setPlaceholderText(placeholder)
    edit.setLineWrapMode(qt.QPlainTextEdit.NoWrap)
    edit.setFixedHeight(_PATH_LIST_HEIGHT_PX)

    def get_paths() -> list[str]:
        return list(filter(None, map(_strip_path, edit.plainText.splitlines())))

    def set_paths(paths: Sequence[str] | None) -> None:
        edit.setPlainText("\n".join(filter(None, paths or ())))

    files_button = widgets.create_button(
        "Add files...",
        f"{title}: add files to the list",
        lambda: set_paths([*get_paths(), *qt.QFileDialog.getOpenFileNames(edit, title)]),
    )
    directory_button = widgets.create_button(
        "Add folder...",
        f"{title}: add a folder of frames to the list",
        lambda: set_paths([*get_paths(), qt.QFileDialog.getExistingDirectory(edit, title)]),
    )
    row = widgets.create_row(edit, widgets.create_column(files_button, directory_button))
    return Field(row, get_paths, set_paths, edit, "textChanged()")


def _strip_path(text: str) -> str:
    """Remove spaces, and the quotes that Windows adds to a copied path."""
    return text.strip().strip('"')


def create_path_field(title: str, is_directory: bool = False, placeholder: str = "") -> Field:
    """Create a text field with a button that opens a file dialog with `title`."""
    field = create_text_field(placeholder)

    def choose_path() -> None:
        dialog = qt.QFileDialog
        show_dialog = dialog.getExistingDirectory if is_directory else dialog.getOpenFileName
        if path := show_dialog(field.widget, title, field.get_value() or ""):
            field.set_value(path)

    button = widgets.create_button("...", title, choose_path)
    button.setMaximumWidth(32)
    return replace(field, widget=widgets.create_row(field.widget, button))
