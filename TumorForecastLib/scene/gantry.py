"""A model of the kV source and the panel around the patient, in the room view."""

import numpy as np

from TumorForecastLib.core import colours
from TumorForecastLib.core.volume import Array, Grid, Volume
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.scene import shapes, views
from TumorForecastLib.scene.nodes import NodeRegistry

_SOURCE_RADIUS_MM = 55.0
_ORBIT_POINT_COUNT = 120
_BODY_SPACING_MM = 6.0
_BODY_LEVEL_HU = -400
_BODY_COLOUR = "#d8d2c8"
_BEAM_COLOUR = "#f0e442"


class GantryModel:
    """The shapes below `role`, with the imager's nominal geometry, in the patient's coordinates."""

    def __init__(
        self, nodes: NodeRegistry, role: str, rotating_view: RotatingView, midp: Volume
    ) -> None:
        self._rotating_view = rotating_view
        self._iec_to_lps = np.linalg.inv(rotating_view.setup.lps_to_iec)
        body_mesh = shapes.create_isosurface(_subsample_volume(midp), _BODY_LEVEL_HU)
        orbit_mesh = shapes.create_polyline(_ORBIT_POINT_COUNT, is_dashed=True)
        body, orbit, self._source, self._beam, self._panel = (
            shapes.Shape(
                nodes, f"{role}/{key}", name, mesh, colour, [views.get_room_view()], *style
            )
            for key, name, mesh, colour, *style in (
                ("body", "Patient", body_mesh, _BODY_COLOUR, 1, 0.6),
                ("orbit", "kV source's orbit", orbit_mesh, colours.NEUTRAL, 1),
                ("source", "kV source", shapes.create_spheres(1, 16), _BEAM_COLOUR),
                ("beam", "kV beam", shapes.create_polyline(8, is_dashed=True), _BEAM_COLOUR, 1),
                ("panel", "kV panel", shapes.create_quadrilateral(), colours.PATH),
            )
        )
        body.set_points(body.template_mm)
        orbit.set_points(self._compute_source_mm(np.linspace(0, 360, _ORBIT_POINT_COUNT)))

    def set_source_angle(self, source_angle_deg: float) -> None:
        geometry = self._rotating_view.geometry
        view = self._rotating_view.create_view(source_angle_deg)
        source_mm = self._compute_source_mm(np.array(source_angle_deg))
        corners_px = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * view.size - 0.5
        rays_mm = view.unproject(corners_px, self._iec_to_lps[:3, 3] @ view.axis) - source_mm
        corners_mm = source_mm + rays_mm * geometry.sid_mm / geometry.sad_mm
        self._source.set_points(source_mm + _SOURCE_RADIUS_MM * self._source.template_mm)
        self._beam.set_points(np.stack(np.broadcast_arrays(source_mm, corners_mm), axis=1))
        self._panel.set_points(corners_mm)

    def reset_camera(self) -> None:
        """Look at the gantry from the foot of the couch."""
        rotation = self._iec_to_lps[:3, :3]
        offset_mm = rotation @ [0.9, -4.2, 1.2] * self._rotating_view.geometry.sad_mm
        views.aim_camera(views.get_room_view(), self._iec_to_lps[:3, 3], offset_mm, rotation[:, 2])

    def _compute_source_mm(self, source_angles_deg: Array) -> Array:
        angles = np.radians(source_angles_deg)
        directions = np.stack([np.sin(angles), np.zeros_like(angles), np.cos(angles)], axis=-1)
        iec_mm = self._rotating_view.geometry.sad_mm * directions
        return iec_mm @ self._iec_to_lps[:3, :3].T + self._iec_to_lps[:3, 3]


def _subsample_volume(volume: Volume) -> Volume:
    strides = np.maximum(_BODY_SPACING_MM // volume.grid.spacing_mm, 1).astype(int)
    array = volume.array[:: strides[2], :: strides[1], :: strides[0]].astype(np.float32)
    grid = Grid(
        volume.grid.origin_mm, volume.grid.spacing_mm * strides, np.array(array.shape[::-1])
    )
    return Volume(array, grid)
