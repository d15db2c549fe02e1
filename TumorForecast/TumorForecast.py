"""The 3D Slicer module. The implementation is in TumorForecastLib.

This file must load with only the packages that Slicer bundles, so it imports the logic and the
panel after the other requirements are installed.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# Slicer puts only this directory on sys.path. In a checkout, the library is in its parent.
_CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]
if (_CHECKOUT_DIRECTORY / "TumorForecastLib").is_dir() and str(_CHECKOUT_DIRECTORY) not in sys.path:
    sys.path.insert(0, str(_CHECKOUT_DIRECTORY))

from TumorForecastLib.core import limits  # noqa: E402
from TumorForecastLib.core.resources import get_resource_path  # noqa: E402
from TumorForecastLib.panel.installer import InstallerPanel  # noqa: E402
from TumorForecastLib.scene import layouts, packages  # noqa: E402

_ICON_PATH = str(get_resource_path("Icons/TumorForecast.png"))


class TumorForecast(ScriptedLoadableModule):
    def __init__(self, parent: qt.QObject) -> None:
        super().__init__(parent)
        parent.title = "TumorForecast"
        parent.categories = ["Radiotherapy"]
        parent.dependencies = ["Cameras", "Markups", "Plots", "Segmentations", "Sequences"]
        parent.contributors = ["The TumorForecast project"]
        parent.helpText = (
            "Forecasts a lung tumour's position one second ahead from X-ray frames, without markers. "
            "Work down the steps, or start with Load demo. Research software: it controls no beam."
        )
        parent.acknowledgementText = (
            "After Rotsart de Hertaing et al., Patient-specific vs Multi-Patient Vision Transformer "
            "for Markerless Tumor Motion Forecasting."
        )
        parent.icon = qt.QIcon(_ICON_PATH)
        slicer.app.connect("startupCompleted()", self._register_layouts_and_sample)

    def _register_layouts_and_sample(self) -> None:
        import SampleData

        layouts.register_layouts(limits.MAX_VIEWS)
        # The demo is computed, not downloaded, but SampleDataSource takes the length of both lists.
        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="TumorForecast",
            sampleName="Breathing thorax",
            uris=[],
            fileNames=[],
            thumbnailFileName=_ICON_PATH,
            customDownloader=lambda source: self._load_demo(),
        )

    def _load_demo(self) -> None:
        slicer.util.selectModule("TumorForecast")
        slicer.modules.TumorForecastWidget.load_demo()


class TumorForecastLogic(ScriptedLoadableModuleLogic):
    """`TumorForecastLib.scene.logic.Logic`, for the Python console. See docs/slicer.md.

    Creating one offers to install the requirements, without which that base class cannot be imported.
    """

    def __new__(cls) -> Any:
        packages.install_requirements()
        from TumorForecastLib.scene.logic import Logic

        return object.__new__(type(cls.__name__, (cls, Logic), {"__doc__": Logic.__doc__}))


class TumorForecastWidget(ScriptedLoadableModuleWidget):
    """Shows `installer` until the requirements are met. `panel` and `logic` are None until then."""

    def setup(self) -> None:
        super().setup()
        self.logic: Any = None
        self.panel: Any = None
        if packages.list_unmet_requirements():
            self.installer = InstallerPanel(self._create_panel)
            self.layout.addWidget(self.installer.widget)
        else:
            self._create_panel()

    def _create_panel(self) -> None:
        from TumorForecastLib.panel.panel import Panel
        from TumorForecastLib.scene.logic import Logic

        self.logic = Logic()
        self.panel = Panel(self.logic)
        self.layout.addWidget(self.panel.widget)

    def load_demo(self) -> None:
        if self.panel is None:
            self.installer.button.click()
        if self.panel is not None:
            self.panel.load.demo_button.click()

    def enter(self) -> None:
        if self.panel is not None:
            self.panel.enter()

    def exit(self) -> None:
        if self.panel is not None:
            self.panel.exit()

    def cleanup(self) -> None:
        if self.panel is not None:
            self.panel.cleanup()


class TumorForecastTest(ScriptedLoadableModuleTest):
    """Clears the scene, and runs the demo through every step."""

    def runTest(self) -> None:
        self.test_demo()

    def test_demo(self) -> None:
        slicer.mrmlScene.Clear(0)
        logic = TumorForecastLogic()
        self.delayDisplay("Running the demo, which takes about a minute")
        logic.load_demo(tempfile.mkdtemp(prefix="TumorForecast-", dir=slicer.app.temporaryPath))
        logic.build_model()
        logic.simulate(frames=40)
        logic.train(steps=200)
        logic.forecast()
        logic.use_layout()

        player = logic.player
        player.show(frame=30)
        truth_mm = player.track.sample_truth_mm(player.time_s[30])
        self.assertEqual(player.forecast.status, "ok")
        self.assertLess(abs(player.forecast.positions_mm[0, 2] - truth_mm[2]), 1.5)
        self.delayDisplay("Test passed")
