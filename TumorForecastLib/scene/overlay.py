"""The shapes over the CT and the X-ray frames: recent path, forecast, truth and PTV."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import vtk

from TumorForecastLib.core import colours
from TumorForecastLib.core.forecast import CHI2_95, HORIZONS_S
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.scene import shapes
from TumorForecastLib.scene.frame_volume import is_same_view
from TumorForecastLib.scene.nodes import Node, NodeRegistry

PATH_POINT_COUNT = 20
TRUTH_POINT_COUNT = 12
_REGION_COLOUR = "#f0e442"
_PTV_COLOUR = "#ff5c5c"
_FORECAST_MARKER_RADIUS_MM = 0.55
_TRUTH_MARKER_RADIUS_MM = 0.72


@dataclass(frozen=True, eq=False)
class OverlayState:
    """The LPS positions to draw for one frame. None or NaN hides a shape."""

    gtv_mm: Array | None = None
    """The GTV's centroid at the selected horizon, (3,)."""
    path_mm: Array | None = None
    """(`PATH_POINT_COUNT`, 3)."""
    forecast_mm: Array | None = None
    """(horizons, 3)."""
    covariance_mm2: Array | None = None
    """The covariance of `gtv_mm`, (3, 3)."""
    truth_mm: Array | None = None
    """(`TRUTH_POINT_COUNT`, 3)."""
    truth_at_horizon_mm: Array | None = None
    """(3,)."""


@dataclass(frozen=True, eq=False)
class LesionSurfaces:
    gtv: vtk.vtkPolyData
    """With its centroid at the origin."""
    ptv: vtk.vtkPolyData | None
    """At its planned position."""
    centre_mm: Array
    """The GTV's planned centroid, (3,)."""


class Overlay:
    """One lesion's shapes below `role`, shown in `view_nodes`, with names that end in `suffix`.

    With `plane_point_mm`, they are projected onto each frame's image plane through that point.
    They differ in line style as well as colour: the forecast has markers, and the truth is dashed.
    """

    def __init__(
        self,
        nodes: NodeRegistry,
        role: str,
        suffix: str,
        view_nodes: Sequence[Node],
        surfaces: LesionSurfaces,
        plane_point_mm: Array | None = None,
    ) -> None:
        self._view: View | None = None
        self._surfaces = surfaces
        self._plane_point_mm = plane_point_mm
        is_projected = plane_point_mm is not None

        def add_shape(
            key: str,
            name: str,
            mesh: vtk.vtkPolyData,
            colour: str,
            line_width: int = 2,
            opacity: float = 1,
        ) -> shapes.Shape:
            opacity = 1 if is_projected else opacity
            return shapes.Shape(
                nodes, f"{role}/{key}", name + suffix, mesh, colour, view_nodes, line_width, opacity
            )

        region_mesh = shapes.create_polyline(41) if is_projected else shapes.create_spheres(1, 24)
        path_mesh = shapes.create_polyline(PATH_POINT_COUNT)
        truth_mesh = shapes.create_polyline(TRUTH_POINT_COUNT, is_dashed=True)
        forecast_mesh = shapes.create_polyline(len(HORIZONS_S))
        self._gtv = add_shape(
            "gtv", "GTV at the horizon", surfaces.gtv, colours.FORECAST, opacity=0.22
        )
        self._region = add_shape("region", "95 % region", region_mesh, _REGION_COLOUR, 1, 0.3)
        self._path = add_shape("path", "Recent path", path_mesh, colours.PATH)
        self._truth = add_shape("truth", "True path", truth_mesh, colours.TRUTH, 4)
        self._forecast = add_shape("forecast", "Forecast", forecast_mesh, colours.FORECAST)
        self._forecast_markers = add_shape(
            "dots", "Forecast points", shapes.create_spheres(len(HORIZONS_S)), colours.FORECAST
        )
        self._truth_marker = add_shape(
            "true_dot", "Truth at the horizon", shapes.create_spheres(1), colours.TRUTH
        )
        self._ptv = None
        if surfaces.ptv is not None:
            self._ptv = add_shape("ptv", "PTV", surfaces.ptv, _PTV_COLOUR, opacity=0.12)

    def draw_state(self, state: OverlayState, view: View | None = None) -> None:
        """Draw `state`. A projected overlay needs the `view` of the frame."""
        if view is not None and not is_same_view(view, self._view):
            self._set_view(view)
        if self._ptv is not None:
            self._ptv.set_points(self._project_points(self._ptv.template_mm))
        gtv_colour = colours.GTV if state.forecast_mm is None else colours.FORECAST
        self._gtv.display_node.SetColor(*colours.to_rgb(gtv_colour))
        region_mm = self._compute_region_mm(state.covariance_mm2)
        forecast_markers_mm = _FORECAST_MARKER_RADIUS_MM * self._forecast_markers.template_mm
        truth_marker_mm = _TRUTH_MARKER_RADIUS_MM * self._truth_marker.template_mm
        for shape, points_mm in (
            (self._gtv, _translate_points(self._gtv.template_mm, state.gtv_mm)),
            (self._region, _translate_points(region_mm, state.gtv_mm)),
            (self._path, state.path_mm),
            (self._truth, state.truth_mm),
            (self._forecast, state.forecast_mm),
            (self._forecast_markers, _translate_points(forecast_markers_mm, state.forecast_mm)),
            (self._truth_marker, _translate_points(truth_marker_mm, state.truth_at_horizon_mm)),
        ):
            shape.set_points(self._project_points(points_mm))

    def _set_view(self, view: View) -> None:
        self._view = view
        direction = view.get_ray_direction(self._surfaces.centre_mm)
        self._gtv.set_mesh(shapes.create_silhouette(self._surfaces.gtv, direction))
        if self._ptv is not None:
            self._ptv.set_mesh(shapes.create_silhouette(self._surfaces.ptv, direction))

    def _project_points(self, points_mm: Array | None) -> Array | None:
        if self._view is None or points_mm is None or not np.isfinite(points_mm).all():
            return points_mm
        assert self._plane_point_mm is not None
        depth_mm = self._plane_point_mm @ self._view.axis
        return self._view.unproject(self._view.project(points_mm), depth_mm)

    def _compute_region_mm(self, covariance_mm2: Array | None) -> Array:
        """Return the points of the 95 % ellipsoid at the origin, or of its outline in the view."""
        unit_points = self._region.template_mm
        if covariance_mm2 is None or not np.isfinite(covariance_mm2).all():
            return np.full_like(unit_points, np.nan)
        variances, axes = np.linalg.eigh(CHI2_95 * covariance_mm2)
        scale_matrix = axes * np.sqrt(variances.clip(1e-6)) @ axes.T
        if self._view is not None:
            direction = self._view.get_ray_direction(self._surfaces.centre_mm)
            ray = np.linalg.solve(scale_matrix, direction)
            normal_plane = np.linalg.svd(ray[None])[2][1:]
            angles = np.linspace(0, 2 * np.pi, len(unit_points))
            unit_points = np.column_stack([np.cos(angles), np.sin(angles)]) @ normal_plane
        return unit_points @ scale_matrix


def _translate_points(points_mm: Array, centres_mm: Array | None) -> Array | None:
    """Split `points_mm` into one equal group for each of `centres_mm`, and add that centre."""
    if centres_mm is None:
        return None
    centres_mm = centres_mm.reshape(-1, 1, 3)
    return centres_mm + points_mm.reshape(len(centres_mm), -1, 3)
