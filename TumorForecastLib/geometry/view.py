"""Projection geometry: a 3x4 matrix from LPS mm to zero-based (column, row) pixel centres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from TumorForecastLib.core.volume import Array


@dataclass(frozen=True, eq=False)
class View:
    name: str
    size: tuple[int, int]
    """Columns, rows."""
    matrix: Array
    """3x4, from homogeneous LPS mm to homogeneous pixels, at any non-zero scale."""
    source_angle_deg: float | None = None
    """The kV source's IEC 61217 angle, unless the view was given only as a matrix."""

    @property
    def is_parallel(self) -> bool:
        return bool(np.linalg.norm(self.matrix[2, :3]) < 1e-9 * abs(self.matrix[2, 3]))

    def project(self, points_mm: ArrayLike) -> Array:
        """Project LPS `points_mm` (..., 3) to columns and rows (..., 2)."""
        homogeneous = np.asarray(points_mm) @ self.matrix[:, :3].T + self.matrix[:, 3]
        return homogeneous[..., :2] / homogeneous[..., 2:]

    def contains(self, point_mm: ArrayLike) -> bool:
        """Return whether the LPS `point_mm` (3,) projects onto the detector."""
        pixel = self.project(point_mm)
        return bool(np.all((pixel >= 0) & (pixel <= np.subtract(self.size, 1))))

    def get_ray_planes(self, pixels: ArrayLike) -> Array:
        """Return two planes (..., 2, 4) that intersect in the ray of each of `pixels` (..., 2)."""
        return self.matrix[:2] - np.asarray(pixels)[..., None] * self.matrix[2]

    def get_jacobian(self, points_mm: ArrayLike) -> Array:
        """Return the derivative of `project` at `points_mm` (..., 3), in pixels per mm (..., 2, 3)."""
        scale = np.asarray(points_mm) @ self.matrix[2, :3] + self.matrix[2, 3]
        return self.get_ray_planes(self.project(points_mm))[..., :3] / scale[..., None, None]

    def get_pixel_mm(self, point_mm: ArrayLike) -> Array:
        """Return the width and height (2,) of a pixel back-projected to `point_mm` (3,)."""
        return 1 / np.linalg.norm(self.get_jacobian(point_mm), axis=-1)

    def get_mean_pixel_mm(self, point_mm: ArrayLike) -> float:
        """Return the mean of the width and height from `get_pixel_mm`."""
        return float(self.get_pixel_mm(point_mm).mean())

    def get_ray_direction(self, point_mm: ArrayLike) -> Array:
        """Return the LPS unit vector (3,) of the ray through `point_mm`, with arbitrary sign."""
        direction = np.cross(*self.get_jacobian(point_mm))
        return direction / np.linalg.norm(direction)

    @property
    def axis(self) -> Array:
        """The LPS unit normal of the detector, (3,), with arbitrary sign."""
        normal = np.cross(*self.matrix[:2, :3]) if self.is_parallel else self.matrix[2, :3]
        return normal / np.linalg.norm(normal)

    def unproject(self, pixels: ArrayLike, depth_mm: ArrayLike) -> Array:
        """Return the points (..., 3) on the rays of `pixels` (..., 2) at `depth_mm` along `axis`."""
        planes = self.get_ray_planes(pixels)
        axis = np.broadcast_to(self.axis, (*planes.shape[:-2], 1, 3))
        inverse = np.linalg.inv(np.concatenate([planes[..., :3], axis], -2))
        origin_mm = -(inverse[..., :2] @ planes[..., 3:])[..., 0]
        return origin_mm + inverse[..., 2] * np.asarray(depth_mm)[..., None]

    def crop(self, box: Sequence[float], size: tuple[int, int]) -> "View":
        """Return the view of `box` (first column, first row, width, height) resampled to `size`."""
        scale = np.divide(size, box[2:])
        to_crop = np.eye(3)
        to_crop[:2, :2] = np.diag(scale)
        to_crop[:2, 2] = (0.5 - np.asarray(box[:2])) * scale - 0.5
        return View(self.name, size, to_crop @ self.matrix, self.source_angle_deg)
