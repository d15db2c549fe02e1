"""The positions of a case's other lesions, in states whose variations are about one lesion."""

from dataclasses import replace

from TumorForecastLib.core.volume import Array
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.sampling import to_tensor
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm

_ITERATION_COUNT = 30


def compute_other_positions_mm(
    model: MotionModel, lesion: Lesion, states: DeformationStates, other: Lesion
) -> Array:
    """Return the centroid of `other` in each of the `states` of `lesion`, (states, 3)."""
    target_mm = to_tensor(other.sample_points_mm.T[None], model.device)
    varied_mm = target_mm.repeat(len(states), 1, 1)
    for _ in range(_ITERATION_COUNT):
        planned_mm = states.variations.to_planning(varied_mm, lesion.centroid_mm, lesion.radius_mm)
        varied_mm = varied_mm + target_mm - planned_mm
    # Across one lesion, the variation is close to a translation.
    translations = replace(
        AnatomicalVariations.create_identity(len(states)),
        setup_mm=(varied_mm - target_mm).mean(2).cpu().numpy().astype(float),
    )
    return compute_lesion_positions_mm(model, other, replace(states, variations=translations))
