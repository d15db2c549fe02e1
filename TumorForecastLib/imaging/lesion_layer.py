"""The lesion's own layer of a layered DRR, which breathing deforms about its centroid."""

import numpy as np
from scipy import ndimage

from TumorForecastLib.core.volume import AIR_HU, Array, Volume, compute_bounds_mm
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging import layer_kernels, rays
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel

LUNG_HU = -800
_PARTIAL_VOLUME_MM = 3.0
_MARGIN_PX = 4


def extract_lesion_volume(midp: Volume, lesion: Lesion) -> Volume:
    """Return the attenuation that `lesion` and its partial-volume rim add to lung, as a CT in air."""
    spacing_mm = midp.grid.spacing_mm
    low_mm, high_mm = compute_bounds_mm(lesion.mask.array, lesion.mask.grid)
    padding_mm = _PARTIAL_VOLUME_MM + 3 * spacing_mm
    mask = lesion.mask.crop(low_mm - padding_mm, high_mm + padding_mm)
    distance = ndimage.distance_transform_edt(
        mask.array == 0, spacing_mm[::-1] / np.maximum(spacing_mm[::-1], _PARTIAL_VOLUME_MM)
    )
    weight = np.clip(2 - distance, 0, 1)
    weight[[0, -1]] = 0  # the projectors repeat the end slices
    excess_hu = (
        midp.crop(low_mm - padding_mm, high_mm + padding_mm).array.clip(LUNG_HU, 100) - LUNG_HU
    )
    return Volume((AIR_HU + weight * excess_hu).round().astype(np.int16), mask.grid)


class LesionLayer:
    """A large lesion's parts move unequally, so a rigid layer would follow the most visible one.

    `slabs` (slabs, rows, columns) are the lesion's line integrals in `view` around `depths_mm`, and
    `phase_weights` (phases, modes) define the breathing modes.
    """

    def __init__(
        self,
        model: MotionModel,
        lesion: Lesion,
        view: View,
        slabs: Array,
        depths_mm: Array,
        phase_weights: Array,
    ) -> None:
        centroid_mm = lesion.centroid_mm
        pixel_mm = view.get_pixel_mm(centroid_mm)
        path_px = view.project(lesion.trajectory_mm) - view.project(centroid_mm)
        self.modes_mm: Array = (path_px * pixel_mm).T @ phase_weights
        """The displacement of the centroid by each breathing mode, (2, modes)."""

        # A lesion with no contrast to the lung keeps all of its empty slabs.
        support = (slabs != 0) | (not slabs.any())
        is_used = support.any((1, 2))
        rows, columns = support.any(0).nonzero()
        low = np.maximum([columns.min() - _MARGIN_PX, rows.min() - _MARGIN_PX], 0)
        high = np.minimum(np.add([columns.max(), rows.max()], _MARGIN_PX + 1), view.size)
        self._slabs = np.ascontiguousarray(slabs[is_used, low[1] : high[1], low[0] : high[0]])
        size = self._slabs.shape[:0:-1]
        view = view.crop((*low, *size), size)
        self._origin_px = view.project(centroid_mm).astype(np.float32)[:, None]
        self._identity_px = np.indices(size[::-1], np.float32)[::-1].reshape(2, -1)
        fields = model.fields
        phases_mm = rays.project_fields(
            fields.forward, fields.grid, view, depths_mm[is_used], centroid_mm
        )
        modes_mm = rays.interpolate_to_pixels(np.tensordot(phase_weights.T, phases_mm, 1), view)
        relative_px = (modes_mm - self.modes_mm.T[:, None, :, None]) / pixel_mm[:, None]
        self._modes_px = relative_px.astype(np.float32)

    def render(self, coefficients: Array, offsets_px: Array, out: Array) -> None:
        """Write the layer at `offsets_px` (2, pixels) from its centroid to `out` (pixels,)."""
        sources_px = self._identity_px - np.einsum(
            "m,mscp->scp", coefficients, self._modes_px, order="C"
        )
        samples = np.empty((len(self._slabs), sources_px.shape[2]), np.float32)
        for slab, (columns, rows), values in zip(self._slabs, sources_px, samples, strict=True):
            layer_kernels.sample_layer(slab, columns, rows, values)
        columns, rows = offsets_px + self._origin_px
        layer_kernels.sample_layer(
            samples.sum(0).reshape(self._slabs.shape[1:]), columns, rows, out
        )
