"""Factories for the panel's Qt widgets."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import qt

from TumorForecastLib.core import colours

Widget = Any
"""A PythonQt wrapper of a QObject."""
_ERROR_STYLE = f"border-left: 4px solid {colours.WARNING}; padding: 4px;"
_ROW_HEIGHT_PX = 20
_MAX_VISIBLE_ROW_COUNT = 11
_TABLE_PADDING_PX = 28
"""For the frame, the margins of the headings, and a horizontal scroll bar."""


def create_label(text: str = "") -> Widget:
    """Create a plain-text label, so that names from files are not parsed as markup."""
    label = qt.QLabel(text)
    label.setTextFormat(qt.Qt.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    return label


def set_label_text(label: Widget, text: str, is_error: bool = False) -> None:
    """Set the text of `label`, and hide the label if the text is empty."""
    label.setText(text)
    label.setStyleSheet(_ERROR_STYLE if is_error else "")
    label.setVisible(bool(text))


def create_button(text: str, tooltip: str, on_click: Callable[[], object]) -> Widget:
    button = qt.QPushButton(text)
    button.setObjectName(text)
    button.setToolTip(tooltip)
    button.connect("clicked()", lambda: on_click())
    return button


def create_timer(interval_ms: int, on_timeout: Callable[[], None]) -> Widget:
    timer = qt.QTimer()
    timer.setInterval(interval_ms)
    timer.connect("timeout()", on_timeout)
    return timer


def create_row(*children: Widget) -> Widget:
    return _create_box(qt.QHBoxLayout, children)


def create_column(*children: Widget) -> Widget:
    return _create_box(qt.QVBoxLayout, children)


def _create_box(layout_class: Any, children: Sequence[Widget]) -> Widget:
    box = qt.QWidget()
    layout = layout_class(box)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)
    return box


def open_in_browser(path: Path) -> None:
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))


def set_choices(combo_box: Widget, choices: Sequence[tuple[str, str]]) -> None:
    """Fill `combo_box` with (value, text) pairs. The selected value is kept if it is among them."""
    items = [(combo_box.itemData(row), combo_box.itemText(row)) for row in range(combo_box.count)]
    if items == list(choices):
        return
    selected_value = combo_box.itemData(combo_box.currentIndex)
    was_blocked = combo_box.blockSignals(True)
    combo_box.clear()
    for value, text in choices:
        combo_box.addItem(text, value)
    combo_box.setCurrentIndex(max(combo_box.findData(selected_value), 0))
    combo_box.blockSignals(was_blocked)


def create_table() -> Widget:
    """Create a hidden, read-only table with single-row selection."""
    table = qt.QTableWidget()
    table.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT_PX)
    table.verticalHeader().hide()
    table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
    table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
    table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
    table.hide()
    return table


def fill_table(table: Widget, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Replace the contents of `table`, and hide it if there are no `rows`."""
    table.setColumnCount(len(headings))
    table.setHorizontalHeaderLabels(list(headings))
    table.setRowCount(len(rows))
    for row_index, cells in enumerate(rows):
        for column_index, cell in enumerate(cells):
            table.setItem(row_index, column_index, qt.QTableWidgetItem(cell))
    table.horizontalHeader().setStretchLastSection(False)
    table.resizeColumnsToContents()
    table.horizontalHeader().setStretchLastSection(True)
    heading_line_count = max((text.count("\n") + 1 for text in headings), default=1)
    table.setFixedHeight(
        table.fontMetrics().lineSpacing() * heading_line_count
        + table.verticalHeader().defaultSectionSize * min(len(rows), _MAX_VISIBLE_ROW_COUNT)
        + _TABLE_PADDING_PX
    )
    table.setVisible(bool(rows))
