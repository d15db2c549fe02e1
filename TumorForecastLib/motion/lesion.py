"""A lesion on the MidP, and its trajectory over the breathing cycle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from TumorForecastLib.core.settings import DEFAULT_LESION_NAME
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.motion.fields import DisplacementFields

_SAMPLE_POINT_COUNT = 48


@dataclass(frozen=True, eq=False)
class Lesion:
    name: str
    mask: Volume
    """The GTV on the MidP."""
    centroid_mm: Array
    """The centre of mass on the MidP in LPS, (3,). It is not rounded to the voxels of `mask`."""
    trajectory_mm: Array
    """The centroid in each phase, (phases, 3)."""

    @staticmethod
    def from_mask(
        mask: Volume,
        centroid_mm: Array,
        fields: DisplacementFields,
        name: str = DEFAULT_LESION_NAME,
    ) -> "Lesion":
        """Create a lesion whose trajectory is the mean of `fields` over `mask`."""
        points_mm = _translate_to_centroid(mask.get_points_mm(), centroid_mm)
        trajectory_mm = centroid_mm + fields.sample_displacements_mm(points_mm).mean(1)
        return Lesion(name, mask, centroid_mm, trajectory_mm)

    @cached_property
    def points_mm(self) -> Array:
        """The voxel centres of `mask`, (n, 3), translated so that their mean is `centroid_mm`."""
        return _translate_to_centroid(self.mask.get_points_mm(), self.centroid_mm)

    @cached_property
    def sample_points_mm(self) -> Array:
        """A fixed random subset of `points_mm` with the same centroid."""
        points_mm = np.random.default_rng(0).permutation(self.points_mm)[:_SAMPLE_POINT_COUNT]
        return _translate_to_centroid(points_mm, self.centroid_mm)

    @cached_property
    def radius_mm(self) -> float:
        """The radius of a sphere about `centroid_mm` that contains 98 % of the GTV."""
        distances_mm = np.linalg.norm(self.points_mm - self.centroid_mm, axis=1)
        return float(np.percentile(distances_mm, 98) + self.mask.grid.spacing_mm.mean() / 2)

    @property
    def amplitude_mm(self) -> Array:
        """The peak-to-peak motion on each LPS axis, (3,)."""
        return np.ptp(self.trajectory_mm, axis=0)


def _translate_to_centroid(points_mm: Array, centroid_mm: Array) -> Array:
    return points_mm - points_mm.mean(0) + centroid_mm
