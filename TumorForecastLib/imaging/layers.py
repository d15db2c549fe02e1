"""A parametric DRR with an analytic Jacobian, for 2D/3D registration.

The MidP without its lesion is projected into slabs across the beam, and the lesion into a layer
of its own. A frame is the sum of these layers, each warped in 2D. Lengths are mm at the lesion,
along the columns and rows of the view, from the projection of the planned centroid.
"""

from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging import layer_kernels, rays
from TumorForecastLib.imaging.lesion_layer import LesionLayer, extract_lesion_volume
from TumorForecastLib.imaging.slabs import compute_slab_edges_mm, pad_view, project_slabs
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel

MODE_COUNT = 3
LOCAL_EXTENTS_MM = (6.0, 22.0, 50.0)
"""The SDs of the Gaussian falloffs of the local shifts, less the lesion's radius."""

# The layout of a parameter vector.
MODES = slice(0, MODE_COUNT)
"""Coefficients of the principal components of breathing. Each has unit RMS over the phases."""
SHIFTS = slice(3, 13)
"""Five 2D shifts: of everything, in proportion to depth (roll and pitch), and the local ones."""
ROTATION = 13
"""The in-plane rotation of the background, in radians."""
LOCAL_STRAIN = 14
"""The relative expansion of the tissue next to the lesion."""
POSITION = slice(15, 17)
"""The shift of the lesion's layer."""
SHAPE = slice(17, 20)
"""The lesion's isotropic strain, and its two deviatoric strains."""
CONTRAST = 20
"""The factor on the lesion's layer."""
PARAMETER_COUNT = 21

_MARGIN_MM = 30.0
_DEPTH_UNIT_MM = 100.0
_SLAB_GROWTH = 1.15
_MAX_SLAB_THICKNESS_MM = 40.0
_SHIFT_COUNT = 5
_MODE_PROFILE_COUNT = 3


def compute_pixel_coordinates_mm(view: View, point_mm: Array) -> Array:
    """Return each pixel's offset from `point_mm` along columns and rows, (2, rows, columns)."""
    pixels = np.stack(np.meshgrid(*map(np.arange, view.size)), -1)
    return np.moveaxis((pixels - view.project(point_mm)) * view.get_pixel_mm(point_mm), -1, 0)


class LayeredProjector:
    def __init__(self, model: MotionModel, lesion: Lesion, view: View) -> None:
        device = model.device
        self._centroid_mm = centroid_mm = lesion.centroid_mm
        ray = view.get_ray_direction(centroid_mm)
        self._ray_per_depth = ray / (ray @ view.axis)
        self.pixel_mm = view.get_pixel_mm(centroid_mm)
        self.origin_px = view.project(centroid_mm)
        self._shape = view.size[::-1]
        padded_view = pad_view(view, centroid_mm, _MARGIN_MM)
        edges_mm = compute_slab_edges_mm(
            model.midp, view, centroid_mm, _SLAB_GROWTH, _MAX_SLAB_THICKNESS_MM
        )
        lesion_volume = extract_lesion_volume(model.midp, lesion)
        lesion_slabs = project_slabs(lesion_volume, padded_view, edges_mm, device)
        background = project_slabs(model.midp, padded_view, edges_mm, device) - lesion_slabs
        self._slabs = background.cpu().numpy()

        # These two map mm to the pixels of the layers.
        self._pixels_per_mm = (1 / self.pixel_mm).astype(np.float32)[:, None]
        padded_origin_px = padded_view.project(centroid_mm).astype(np.float32)[:, None]
        coordinates_mm = compute_pixel_coordinates_mm(view, centroid_mm)
        self._coordinates_mm = np.array(coordinates_mm.reshape(2, -1), np.float32, order="C")
        self._identity_px = self._coordinates_mm * self._pixels_per_mm + padded_origin_px

        depths_mm = (edges_mm[1:] + edges_mm[:-1]) / 2
        modes_mm, phase_weights = _compute_breathing_modes(model, view, depths_mm, centroid_mm)
        self._modes_px = np.ascontiguousarray(
            (-modes_mm * self._pixels_per_mm).transpose(1, 2, 0, 3)
        )
        self._phase_weights = phase_weights
        self.lesion_layer = LesionLayer(
            model, lesion, padded_view, lesion_slabs.cpu().numpy(), depths_mm, phase_weights
        )

        relative_depths_mm = depths_mm - centroid_mm @ view.axis
        self._extents_mm = np.array([np.inf, np.inf, *np.add(LOCAL_EXTENTS_MM, lesion.radius_mm)])
        shift_profiles = np.exp(-0.5 * (relative_depths_mm / self._extents_mm[:, None]) ** 2)
        shift_profiles[1] = relative_depths_mm / _DEPTH_UNIT_MM
        # The Jacobian of the modes uses a low-rank fit over depth, so it needs few gradients.
        by_slab = modes_mm.swapaxes(0, 1).reshape(len(depths_mm), -1)
        mode_profiles = np.linalg.eigh(by_slab @ by_slab.T)[1][:, -_MODE_PROFILE_COUNT:]
        self._mode_fields = np.ascontiguousarray(
            np.tensordot(mode_profiles.T, modes_mm, (1, 1)).transpose(1, 2, 0, 3)
        )
        self._profiles = np.array(
            np.hstack([shift_profiles.T, mode_profiles]), np.float32, order="C"
        )

    def compute_parallax(self, view: View) -> Array:
        """Return the change of `SHIFTS` (10,) that renders the nearby lesion-centred `view`."""
        shifts_mm = np.zeros((_SHIFT_COUNT, 2))
        jacobian = view.get_jacobian(self._centroid_mm) * self.pixel_mm[:, None]
        shifts_mm[1] = jacobian @ self._ray_per_depth * _DEPTH_UNIT_MM
        return shifts_mm.ravel()

    def convert_modes(self, coefficients: Array, source: "LayeredProjector") -> Array:
        """Return the `MODES` of the breathing state that has `coefficients` in `source`."""
        weights = source._phase_weights @ coefficients
        return len(weights) * weights @ self._phase_weights

    def render(self, parameters: Array) -> "LayeredFrames":
        """Render the frames of the float32 `parameters` (n, at least `PARAMETER_COUNT`)."""
        count = len(parameters)
        radial_mm = self._coordinates_mm - parameters[:, POSITION, None]
        falloffs = _compute_radial_gaussians(radial_mm, self._shape, self._extents_mm)
        falloffs = falloffs.reshape(count, _SHIFT_COUNT, -1)
        amplitudes_mm = parameters[:, SHIFTS].reshape(count, -1, 2, 1).swapaxes(1, 2)
        shifts = np.multiply(amplitudes_mm, falloffs[:, None], order="C")
        rotation = parameters[:, ROTATION, None]
        shifts[:, 0, 0] -= rotation * radial_mm[:, 1]
        shifts[:, 1, 0] += rotation * radial_mm[:, 0]
        shifts[:, :, 2] += radial_mm * (falloffs[:, 2:3] * parameters[:, LOCAL_STRAIN, None, None])
        shifts *= -self._pixels_per_mm[..., None]

        isotropic, axial, shear = parameters[:, SHAPE].T
        inverse_shape = np.array([[1 - isotropic - axial, -shear], [-shear, 1 - isotropic + axial]])
        source_px = inverse_shape.transpose(2, 0, 1) * self._pixels_per_mm @ radial_mm
        sums = np.zeros((count, self._profiles.shape[1] + 1, radial_mm.shape[2]), np.float32)
        for index, offsets_px in enumerate(source_px):
            layer_kernels.sum_warped_slabs(
                self._slabs,
                self._identity_px,
                self._modes_px,
                parameters[index, MODES],
                shifts[index],
                self._profiles,
                sums[index],
            )
            self.lesion_layer.render(parameters[index, MODES], offsets_px, sums[index, -1])
        sums = sums.reshape(count, -1, *self._shape)
        line_integrals = sums[:, 0] + sums[:, -1] * parameters[:, CONTRAST, None, None]
        return LayeredFrames(line_integrals, sums, radial_mm, falloffs)

    def write_jacobian(
        self, parameters: Array, frames: "LayeredFrames", filtered_sums: Array, out: Array
    ) -> None:
        """Write the derivatives of the filtered frames to `out` (n, `PARAMETER_COUNT`, pixels).

        `filtered_sums` is `frames.layer_sums` after a shift-invariant filter. Filtering before the
        products with the smooth displacement fields is approximate, and far cheaper than after.
        """
        gradients = np.empty((2, *filtered_sums.shape[1:]), np.float32)
        flat = gradients.reshape(2, filtered_sums.shape[1], -1)
        for theta, sums, radial_mm, falloffs, rows in zip(
            parameters, filtered_sums, frames.radial_mm, frames.falloffs, out, strict=True
        ):
            layer_kernels.write_negative_gradients(sums, self.pixel_mm, gradients)
            np.einsum("ckp,mckp->mp", flat[:, _SHIFT_COUNT:-1], self._mode_fields, out=rows[MODES])
            shift_rows = rows[SHIFTS].reshape(_SHIFT_COUNT, 2, -1)
            np.multiply(flat[:, :_SHIFT_COUNT].swapaxes(0, 1), falloffs[:, None], out=shift_rows)
            x_mm, y_mm = radial_mm
            rows[ROTATION] = shift_rows[0, 1] * x_mm - shift_rows[0, 0] * y_mm
            rows[LOCAL_STRAIN] = shift_rows[2, 0] * x_mm + shift_rows[2, 1] * y_mm
            along_x, along_y = np.multiply(flat[:, -1], theta[CONTRAST], out=rows[POSITION])
            x_mm, y_mm = radial_mm / np.float32(max(1 - theta[SHAPE.start], 0.3))
            rows[SHAPE] = (
                along_x * x_mm + along_y * y_mm,
                along_x * x_mm - along_y * y_mm,
                along_x * y_mm + along_y * x_mm,
            )
            rows[CONTRAST] = sums[-1].ravel()


@dataclass(frozen=True, eq=False)
class LayeredFrames:
    line_integrals: Array
    """(n, rows, columns)."""
    layer_sums: Array
    """The warped slabs summed with each depth profile, then the lesion, (n, 9, rows, columns)."""
    radial_mm: Array
    """The position of each pixel relative to the lesion, (n, 2, pixels)."""
    falloffs: Array
    """The in-plane weight of each of `SHIFTS`, (n, 5, pixels)."""

    def create_window(self, sd_mm: float) -> Array:
        """Return a Gaussian of `sd_mm` on the lesion, (n, rows, columns)."""
        shape = self.line_integrals.shape[1:]
        return _compute_radial_gaussians(self.radial_mm, shape, np.array([sd_mm]))[:, 0]


def _compute_radial_gaussians(radial_mm: Array, shape: tuple[int, ...], sds_mm: Array) -> Array:
    """Return Gaussians (n, SDs, rows, columns) of the pixel positions `radial_mm` (n, 2, pixels)."""
    factors = (-0.5 / sds_mm[:, None] ** 2).astype(np.float32)
    # The limit keeps denormal numbers, which are very slow, out of later products.
    along_x, along_y = (
        np.exp(np.maximum(axis_mm[:, None] ** 2 * factors, -15))
        for axis_mm in (radial_mm[:, 0, : shape[1]], radial_mm[:, 1, :: shape[1]])
    )
    return along_y[..., None] * along_x[:, :, None]


def _compute_breathing_modes(
    model: MotionModel, view: View, depths_mm: Array, centroid_mm: Array
) -> tuple[Array, Array]:
    """Return the modes (modes, slabs, 2, pixels), and the phase weights (phases, modes) of each."""
    phases_mm = -rays.project_fields(
        model.fields.inverse, model.fields.grid, view, depths_mm, centroid_mm
    )
    flattened = phases_mm.reshape(len(phases_mm), -1)
    components = np.linalg.eigh(flattened @ flattened.T)[1][:, ::-1][:, :MODE_COUNT]
    phase_weights = components / np.sqrt(len(flattened))
    modes_mm = np.tensordot(phase_weights.T, phases_mm, 1)
    return rays.interpolate_to_pixels(modes_mm, view), phase_weights
