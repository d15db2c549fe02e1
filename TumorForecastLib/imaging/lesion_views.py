"""Virtual views that are centred on a lesion, for frames from any direction.

A frame is resampled to the view that has the same source and looks straight at the lesion, with
superior at the top. That removes the panel's offset and flex, the patient position and the couch
angle, so that only the source's position relative to the lesion distinguishes two frames.
"""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.geometry.view_parameters import decompose_view

_NOMINAL_DISTANCE_MM = 1000.0
_PARALLEL_DISTANCE_MM = 20_000.0
_REFERENCE_STEPS = np.array([np.radians(6), np.radians(2), 0.05])
"""The spacing of the reference views in azimuth, elevation and the log of the source's distance."""


@dataclass(frozen=True, eq=False)
class LesionViews:
    centroid_mm: Array
    pixel_mm: float
    """The size of a pixel at the lesion."""
    resolution: int
    _references: dict[tuple[int, ...], View] = field(default_factory=dict)
    _nearest: WeakKeyDictionary[View, View] = field(default_factory=WeakKeyDictionary)

    def create_view(self, detector: View) -> View:
        """Return the lesion-centred view that has the source of `detector`."""
        return self._look_from(self._get_source_offset_mm(detector), detector.name)

    def get_reference(self, view: View) -> View:
        """Return the nearest of a fixed set of lesion-centred views, as a shared object."""
        if view not in self._nearest:
            self._nearest[view] = self._find_reference(view)
        return self._nearest[view]

    def _find_reference(self, view: View) -> View:
        x_mm, y_mm, z_mm = offset_mm = self._get_source_offset_mm(view)
        distance_mm = np.linalg.norm(offset_mm)
        spherical = (
            np.arctan2(x_mm, -y_mm),
            np.arcsin(z_mm / distance_mm),
            np.log(distance_mm / _NOMINAL_DISTANCE_MM),
        )
        indices = np.round(spherical / _REFERENCE_STEPS).astype(int)
        indices[0] %= round(2 * np.pi / _REFERENCE_STEPS[0])
        key = tuple(indices.tolist())
        if key not in self._references:
            azimuth, elevation, log_distance = indices * _REFERENCE_STEPS
            horizontal = np.cos(elevation) * np.array([np.sin(azimuth), -np.cos(azimuth)])
            direction = np.append(horizontal, np.sin(elevation))
            self._references[key] = self._look_from(
                _NOMINAL_DISTANCE_MM * np.exp(log_distance) * direction, view.name
            )
        return self._references[key]

    def compute_detector_pixels(self, view: View, detector: View) -> Array:
        """Return the column and row in `detector` of each pixel of `view`, (size, size, 2)."""
        offsets_mm = (np.arange(self.resolution) - (self.resolution - 1) / 2) * self.pixel_mm
        right, down = view.get_jacobian(self.centroid_mm) * self.pixel_mm
        points_mm = offsets_mm[:, None] * right + offsets_mm[:, None, None] * down
        return detector.project(self.centroid_mm + points_mm)

    def _get_source_offset_mm(self, view: View) -> Array:
        if view.is_parallel:
            return -_PARALLEL_DISTANCE_MM * decompose_view(view).beam_direction
        return -np.linalg.solve(view.matrix[:, :3], view.matrix[:, 3]) - self.centroid_mm

    def _look_from(self, source_offset_mm: Array, name: str) -> View:
        distance_mm = np.linalg.norm(source_offset_mm)
        x, y, z = forward = -source_offset_mm / distance_mm
        right = np.array([y, -x, 0]) / np.hypot(x, y)
        down = np.array([-z * right[1], z * right[0], x * right[1] - y * right[0]])
        intrinsic = np.diag([distance_mm / self.pixel_mm] * 2 + [1])
        intrinsic[:2, 2] = (self.resolution - 1) / 2
        projection = intrinsic @ np.array([right, down, forward])
        translation = -projection @ (self.centroid_mm + source_offset_mm)
        size = (self.resolution, self.resolution)
        return View(name, size, np.column_stack([projection, translation]))
