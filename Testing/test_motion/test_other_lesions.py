import numpy as np
import pytest

from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.other_lesions import compute_other_positions_mm
from TumorForecastLib.motion.states import DeformationStates, InverseMap
from TumorForecastLib.simulation.variation import sample_treatment_variations


@pytest.mark.parametrize("offset_mm", [(0, -32, 10), (140, 0, 40)], ids=["near", "other lung"])
def test_projectors_show_the_other_lesion_at_its_position(true_model, true_lesion, offset_mm):
    centroid_mm = true_lesion.centroid_mm + offset_mm
    other = Lesion.from_mask(true_lesion.mask, centroid_mm, true_model.fields)
    phase_count = len(other.trajectory_mm)
    variations = sample_treatment_variations(np.random.default_rng(0), 3)
    states = DeformationStates(np.eye(phase_count)[[0, 1, phase_count // 2]], variations)
    positions_mm = compute_other_positions_mm(true_model, true_lesion, states, other)
    for index, position_mm in enumerate(positions_mm):
        points_mm = other.points_mm - centroid_mm + position_mm
        planned_mm = InverseMap(true_model, true_lesion, points_mm)(states[index : index + 1])
        assert planned_mm[0].mean(1).numpy() == pytest.approx(centroid_mm, abs=0.15)
