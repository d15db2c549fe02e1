"""A test double for the Slicer application, and loading of the module into it."""

import atexit
import importlib.util
import os
import sys
import tempfile
import time
import unittest
from functools import cache
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkOSOpenGLRenderWindow")

import slicer
import slicer.util
import vtk
from PySide6 import QtCore, QtTest, QtWidgets

from support.desktop import qt, sample_data, widgets

ROOT = Path(__file__).resolve().parents[3]
_LOGICS = {
    "Colors": "vtkMRMLColorLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Cameras": "vtkSlicerCamerasModuleLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
} | {
    name: f"vtkSlicer{name}Logic"
    for name in ("Volumes", "Models", "Markups", "Sequences", "Plots", "Tables")
}


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        super().__init__()


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent = parent
        self.layout = parent.layout()

    def setup(self):
        pass


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        pass


@cache
def start_application():
    temporary_directory = tempfile.TemporaryDirectory(prefix="slicer-")
    atexit.register(temporary_directory.cleanup)
    scene = slicer.vtkMRMLScene()
    logic = slicer.vtkSlicerApplicationLogic()
    logic.SetMRMLScene(scene)
    logic.SetTemporaryPath(temporary_directory.name)
    logic.SetSliceLogics(vtk.vtkCollection())
    logic.SetViewLogics(vtk.vtkCollection())
    scene.SetCacheManager(slicer.vtkCacheManager())
    scene.GetCacheManager().SetRemoteCacheDirectory(f"{temporary_directory.name}/cache")
    scene.SetDataIOManager(slicer.vtkDataIOManager())
    scene.GetDataIOManager().SetCacheManager(scene.GetCacheManager())
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
    slicer.mrmlScene = scene
    slicer.modules = SimpleNamespace()
    for name, class_name in _LOGICS.items():
        module_logic = getattr(slicer, class_name)()
        module_logic.SetMRMLApplicationLogic(logic)
        module_logic.SetMRMLScene(scene)
        logic.SetModuleLogic(name, module_logic)
        setattr(
            slicer.modules,
            name.lower(),
            SimpleNamespace(logic=lambda module_logic=module_logic: module_logic),
        )
    logic.SetColorLogic(slicer.modules.colors.logic())
    slicer.modules.colors.logic().AddDefaultColorNodes()

    slots = {}
    slicer.app = SimpleNamespace(
        qt=QtWidgets.QApplication(["Slicer"]),
        applicationLogic=lambda: logic,
        temporaryPath=temporary_directory.name,
        defaultScenePath=temporary_directory.name,
        connect=slots.__setitem__,
        slots=slots,
    )
    slicer.util.mainWindow = lambda: None
    slicer.util.exit = lambda code: setattr(slicer.app, "exit_code", code)
    sys.modules |= {
        "qt": qt,
        "SampleData": sample_data,
        "ctk": SimpleNamespace(ctkCollapsibleButton=qt.ClassWrapper(widgets.CollapsibleButton)),
        "qSlicerSegmentationsModuleWidgetsPythonQt": SimpleNamespace(
            qMRMLSegmentEditorWidget=qt.ClassWrapper(widgets.SegmentEditor)
        ),
        "slicer.ScriptedLoadableModule": sys.modules[__name__],
    }


def load_module(path=ROOT / "TumorForecast/TumorForecast.py"):
    start_application()
    spec = importlib.util.spec_from_file_location("TumorForecast", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def open_widget():
    module = load_module()
    host = qt.QWidget()
    qt.QVBoxLayout(host)
    widget = slicer.modules.TumorForecastWidget = module.TumorForecastWidget(host)
    widget.setup()
    widget.enter()
    if widget.panel is not None:
        wait_until(lambda: not widget.panel.is_busy)
    # As in Slicer's module panel, the widget gets the height that it asks for.
    widget.scroll_area = QtWidgets.QScrollArea(widgetResizable=True)
    widget.scroll_area.setWidget(host.native)
    widget.scroll_area.resize(560, 900)
    widget.scroll_area.show()
    return widget


def wait_until(condition, timeout_s=300):
    """Process Qt events until `condition()` is true."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_s} s"
        slicer.app.qt.processEvents()
        time.sleep(0.005)


def click_button(panel, text, *dialog_results, wait=True, section=None):
    """Click the enabled button with `text`, in `section` or anywhere, and return the panel's message."""
    qt.dialog_results[:] = [
        str(item) if isinstance(item, Path) else item for item in dialog_results
    ]
    button = (section or panel).widget.native.findChild(QtWidgets.QPushButton, text)
    assert button.isEnabled() and not button.isHidden(), f"'{text}' is disabled or hidden"
    button.click()
    if wait:
        wait_until(lambda: not panel.is_busy)
    return panel.message.text


def wait_for_refresh(panel):
    wait_until(lambda: not panel._refresh_timer.isActive() and not panel.is_busy)


def capture_commands(monkeypatch, panel, text, section=None):
    """Click a button, and return the commands that it would run."""
    commands = []
    with monkeypatch.context() as patch:
        patch.setattr(panel.logic, "_run_task", lambda items, *_, **__: commands.extend(items))
        click_button(panel, text, section=section)
    return commands


def click_row(panel, table, row):
    """Click a table's row with the mouse, and wait for the step that this starts."""
    position = table.native.visualItemRect(table.native.item(row, 0)).center()
    QtTest.QTest.mouseClick(table.native.viewport(), QtCore.Qt.LeftButton, pos=position)
    wait_until(lambda: not panel.is_busy)


def list_cells(table):
    columns = range(table.columnCount)
    return [[table.item(row, column).text() for column in columns] for row in range(table.rowCount)]


def list_states(panel):
    """List the states of the sections from the 4DCT to the forecast."""
    return [section.status.state for section in panel.sections[:6]]
