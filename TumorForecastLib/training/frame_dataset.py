"""Single frames of many simulated days, for localizer training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from TumorForecastLib.core.forecast import STEP_S
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.crop import Crop
from TumorForecastLib.imaging.detector import Detector
from TumorForecastLib.imaging.exact import ExactProjector
from TumorForecastLib.imaging.filters import inpaint_frames
from TumorForecastLib.imaging.lesion_layer import extract_lesion_volume
from TumorForecastLib.imaging.slabs import SlabProjector
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.sampling import to_tensor
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.networks.localizer import render_reference
from TumorForecastLib.simulation.variation import sample_training_variations
from TumorForecastLib.training import augmentation

PLANNING_DAY_FRACTION = 0.1
OUT_OF_CROP_FRACTION = 0.04
OFF_CENTRE_FRACTION = 0.15
ABSENT_FRACTION = 0.05
"""The fractions of treatment-day frames whose lesion is outside the crop, off centre, or erased."""
CORRUPTED_FRACTION = 0.07
OCCLUDED_FRACTION = 0.25
INPAINTED_FRACTION = 0.06
"""The fractions of each batch that show something else, have an occluder, or have a masked region."""
_USES_PER_EXACT_FRAME = 6
_MAX_EXACT_FRAME_COUNT = 1000
_CLUTTER_LINE_INTEGRAL = 0.04
_MAX_TARGET = 0.7


class FrameBatch(NamedTuple):
    images: Tensor
    references: Tensor
    targets: Tensor
    half_widths_mm: Tensor
    is_present: Tensor
    """Whether each frame shows its lesion."""


@dataclass(frozen=True, eq=False)
class FrameDataset:
    """Ideal frames. Occluders and the detector are sampled anew for every batch."""

    images: Tensor
    """Line integrals less their mean, in half precision, (n, size, size)."""
    targets: Tensor
    """The lesion's position from -1 to 1 across the crop, (n, 2)."""
    is_present: Tensor
    crop_indices: Tensor
    """The row of `references` and `half_widths_mm` for each frame."""
    references: Tensor
    half_widths_mm: Tensor

    @staticmethod
    def render(
        model: MotionModel,
        lesion: Lesion,
        crop: Crop,
        count: int,
        rng: Generator,
        treatment_days: bool = True,
    ) -> "FrameDataset":
        """Render `count` frames. Without `treatment_days`, all are of the planning day."""
        view = crop.view
        device = model.device
        half_width_mm = view.get_mean_pixel_mm(lesion.centroid_mm) * crop.resolution / 2
        # The planning day has few distinct frames, so the exact projector can render them.
        planning_count = max(round(PLANNING_DAY_FRACTION * count), 1) if treatment_days else count
        exact_count = min(-(-planning_count // _USES_PER_EXACT_FRAME), _MAX_EXACT_FRAME_COUNT)
        weights = _sample_phase_weights(model, exact_count, rng)
        states = DeformationStates(weights, AnatomicalVariations.create_identity(exact_count))
        rows = np.arange(planning_count) % exact_count
        images = ExactProjector(model, lesion, view)(states)[torch.from_numpy(rows)]
        positions_mm = compute_lesion_positions_mm(model, lesion, states)[rows]
        absent_count = round(ABSENT_FRACTION * (count - planning_count))
        if count > planning_count:
            varied_images, varied_mm = _render_varied_anatomy(
                model, lesion, view, half_width_mm, count - planning_count, absent_count, rng
            )
            images = torch.cat([images, varied_images])
            positions_mm = np.concatenate([positions_mm, varied_mm])
        targets = to_tensor((view.project(positions_mm) + 0.5) * 2 / crop.resolution - 1, device)
        is_present = targets.abs().amax(1) < _MAX_TARGET
        is_present[count - absent_count :] = False
        return FrameDataset(
            images.sub_(images.mean((1, 2), keepdim=True)).half(),
            targets,
            is_present,
            torch.zeros(count, dtype=torch.long, device=device),
            render_reference(model, lesion, view)[None],
            to_tensor([half_width_mm], device),
        )

    @staticmethod
    def concatenate(crops: Sequence[Sequence["FrameDataset"]]) -> "FrameDataset":
        """Join the parts of each crop, which share one reference."""
        parts = [(index, part) for index, crop_parts in enumerate(crops) for part in crop_parts]
        return FrameDataset(
            torch.cat([part.images for _, part in parts]),
            torch.cat([part.targets for _, part in parts]),
            torch.cat([part.is_present for _, part in parts]),
            torch.cat([part.crop_indices + index for index, part in parts]),
            torch.cat([crop_parts[0].references for crop_parts in crops]),
            torch.cat([crop_parts[0].half_widths_mm for crop_parts in crops]),
        )

    @cached_property
    def _pixel_mm(self) -> float:
        return round(2 * float(self.half_widths_mm.mean()) / self.images.shape[-1], 1)

    def sample_batch(
        self, size: int, rng: Generator, is_mirrored: bool, is_occluded: bool
    ) -> FrameBatch:
        """Sample detected frames. With `is_mirrored`, mirror images count as more patients."""
        rows = torch.from_numpy(rng.integers(len(self.images), size=size)).to(self.images.device)
        images = self.images[rows].float()
        targets = self.targets[rows]
        crop_indices = self.crop_indices[rows]
        is_present = self.is_present[rows]
        corrupted_count = int(rng.binomial(size, CORRUPTED_FRACTION))
        crop_list = crop_indices.tolist()
        for row in range(corrupted_count):
            other = images[-1 - row]
            is_other_crop = crop_list[row] != crop_list[-1 - row] and rng.random() < 0.5
            images[row] = (
                other if is_other_crop else augmentation.corrupt_frame(images[row], other, rng)
            )
        is_present[:corrupted_count] = False
        if is_occluded:
            occluded = images[:: round(1 / OCCLUDED_FRACTION)]
            occluded += augmentation.sample_occluders(occluded, rng)
        images = Detector.sample_for_training(rng, size)(images, self._pixel_mm, rng)
        if is_occluded:
            masked = images[1 :: round(1 / INPAINTED_FRACTION)]
            masked[:] = inpaint_frames(
                masked, augmentation.sample_occluder_masks(masked, rng) < 0.5
            )
        references = self.references[crop_indices]
        if is_mirrored:
            for axis in np.flatnonzero(rng.random(2) < 0.5).tolist():
                images = images.flip(-1 - axis)
                references = references.flip(-1 - axis)
                targets[:, axis] *= -1
        return FrameBatch(
            images, references, targets, self.half_widths_mm[crop_indices], is_present
        )


def _sample_phase_weights(model: MotionModel, count: int, rng: Generator) -> Array:
    """Sample phase weights anywhere on the breathing cycle, and well beyond its amplitude."""
    time_s = np.arange(2) * STEP_S
    level = rng.uniform(-0.6, 0.65, (count, 1)) * rng.uniform(0.8, 1.6, (count, 1))
    rate_per_s = rng.normal(0, 0.3, (count, 1))
    return model.cycle.compute_weights(level + rate_per_s * time_s, time_s)[:, 0]


def _render_varied_anatomy(
    model: MotionModel,
    lesion: Lesion,
    view: View,
    half_width_mm: float,
    count: int,
    absent_count: int,
    rng: Generator,
) -> tuple[Tensor, Array]:
    """Return one frame of each of `count` days, and the lesion's position in it.

    The lesion is erased from the last `absent_count` frames.
    """
    severity = rng.uniform(0, 1.2, count)
    diameter_mm = 10 * (6 * lesion.mask.volume_ml / np.pi) ** (1 / 3)
    variations = sample_training_variations(rng, severity, model.midp.grid.spacing_mm / diameter_mm)
    in_plane_mm = np.cross(rng.normal(size=(count, 3)), view.axis)
    in_plane_mm *= half_width_mm / np.linalg.norm(in_plane_mm, axis=1, keepdims=True)
    probabilities = (
        1 - OFF_CENTRE_FRACTION - OUT_OF_CROP_FRACTION,
        OFF_CENTRE_FRACTION,
        OUT_OF_CROP_FRACTION,
    )
    kind = rng.choice(3, (count, 1), p=probabilities)
    distance = rng.uniform(np.array([0, 0, 0.9])[kind], np.array([0, 0.45, 2])[kind])
    states = DeformationStates(
        _sample_phase_weights(model, count, rng),
        replace(variations, setup_mm=variations.setup_mm + distance * in_plane_mm),
    )
    projector = SlabProjector(model, lesion, view)
    without_lesion = projector.subtract_volume(extract_lesion_volume(model.midp, lesion))
    present = slice(count - absent_count)
    absent = slice(count - absent_count, None)
    images = torch.cat(
        [
            project(states[rows], project.sample_errors(rng, severity[rows]))
            for project, rows in ((projector, present), (without_lesion, absent))
        ]
    )
    severities = to_tensor(severity, model.device)[:, None, None]
    for part, scale in zip(images.split(256), severities.split(256), strict=True):
        part += augmentation.sample_clutter(part, rng) * scale * _CLUTTER_LINE_INTEGRAL
    return images, compute_lesion_positions_mm(model, lesion, states)
