"""The sequence simulator's cache of ideal frames."""

from unittest.mock import patch

import numpy as np
import torch

from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging.crop import create_lesion_crop
from TumorForecastLib.imaging.exact import ExactProjector
from TumorForecastLib.simulation.sequence import SequenceConditions, SequenceSimulator


def test_cached_frames_equal_rendered_ones_and_are_rendered_once(true_model, true_lesion):
    view = create_lesion_crop(true_lesion, create_preset_imager("ap", (0, 0, 0)).views[0]).view
    simulator = SequenceSimulator(true_model, true_lesion, [view], 5)

    def simulate_sequences():
        overrides = [{"photons_per_mm2": 2000}, {"photons_per_mm2": 25}, {"shift_mm": 10}]
        conditions = [
            SequenceConditions("regular", True, True, duration_s=1, **item) for item in overrides
        ]
        return [simulator.simulate(item, np.random.default_rng(0)).images for item in conditions]

    expected = simulate_sequences()
    simulator.cache_frames()
    render = ExactProjector.__call__
    with patch.object(ExactProjector, "__call__", autospec=True, side_effect=render) as spy:
        actual = simulate_sequences()
    assert all(map(torch.equal, actual, expected))
    assert spy.call_count == 2
