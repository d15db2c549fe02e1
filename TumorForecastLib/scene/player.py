"""Playback of frames, synchronised with the overlays, the chart, the gantry and the MidP."""

from collections.abc import Sequence

import numpy as np

from TumorForecastLib.core.errors import require_choice
from TumorForecastLib.core.forecast import HORIZONS_S, LOST, Forecast
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.scene import convert, shapes, views
from TumorForecastLib.scene.comparison import COMPARISONS, combine_with_drr
from TumorForecastLib.scene.frame_volume import CLOSE_UP_SIZE_MM, FrameVolume
from TumorForecastLib.scene.gantry import GantryModel
from TumorForecastLib.scene.nodes import NodeRegistry, get_lesion_role
from TumorForecastLib.scene.overlay import (
    PATH_POINT_COUNT,
    TRUTH_POINT_COUNT,
    LesionSurfaces,
    Overlay,
    OverlayState,
)
from TumorForecastLib.scene.playback import Deformation, PlaybackData, Track
from TumorForecastLib.scene.position_chart import HISTORY_S, PositionChart

PLAYER_ROLE = "player"
_PATH_DURATION_S = 3.0


class Player:
    """The nodes below `PLAYER_ROLE`. `frame` indexes `time_s`, and `horizon` indexes the horizons.

    Every lesion has an overlay. The views and the chart follow the one named `lesion_name`.
    """

    def __init__(
        self,
        nodes: NodeRegistry,
        data: PlaybackData,
        lesion_name: str,
        rotating_view: RotatingView | None,
    ) -> None:
        self._nodes = nodes
        self.data = data
        self.lesion_name = lesion_name if lesion_name in data.tracks else next(iter(data.tracks))
        self.frames: Sequence[Frame] = data.read_frames(0)
        """The frame of each view that is shown."""
        self.rotating_view = None if self.frames[0].view.source_angle_deg is None else rotating_view
        self.frame = 0
        self.horizon = len(HORIZONS_S) - 1
        self.comparison: str = nodes.get_parameter("comparison", next(iter(COMPARISONS)))

        nodes.remove_nodes(PLAYER_ROLE)
        self._frame_volumes = [
            FrameVolume(
                nodes,
                f"{PLAYER_ROLE}/frame{index}",
                frame.view.name,
                views.get_frame_view(index),
                self.track.centre_mm,
            )
            for index, frame in enumerate(self.frames)
        ]
        self._overlays = {
            name: self._add_overlays(index, name) for index, name in enumerate(data.tracks)
        }
        self._gantry = None
        if self.rotating_view is not None:
            midp = convert.get_volume_view(nodes["registration/midp"])
            self._gantry = GantryModel(nodes, f"{PLAYER_ROLE}/gantry", self.rotating_view, midp)
        self.transform = None
        if data.deformation is not None:
            self.transform = nodes.add_node(
                f"{PLAYER_ROLE}/transform", "vtkMRMLGridTransformNode", "MidP to this frame"
            )
        title = f"Position of {self.lesion_name}" if len(data.tracks) > 1 else "Tumour position"
        self.chart = PositionChart(nodes, f"{PLAYER_ROLE}/plot", title)
        self.show(nodes.get_parameter("frame"), nodes.get_parameter("horizon"))

    @property
    def time_s(self) -> Array:
        return self.data.time_s

    @property
    def track(self) -> Track:
        return self.data.tracks[self.lesion_name]

    @property
    def forecast(self) -> Forecast | None:
        """The forecast of `track` at the current frame."""
        return self.track.forecasts[self.frame] if self.track.forecasts else None

    def get_drawn_horizon(self, forecast: Forecast) -> int:
        """Return `horizon`, or 0 if `forecast` has only a present position."""
        return self.horizon if np.isfinite(forecast.positions_mm[self.horizon]).all() else 0

    def show(
        self, frame: int | None = None, horizon: int | None = None, comparison: str | None = None
    ) -> None:
        """Show the frame with index `frame`, with the GTV at `horizon` (0 to 5, in steps of 0.2 s).

        A fraction's frame is mixed with its DRR as `comparison`: "checkerboard", "blend", "frame"
        or "drr". None keeps the current value, and an index out of range is clamped.
        """
        if comparison is not None:
            require_choice(comparison, COMPARISONS, "`comparison`")
            self.comparison = comparison
            self._nodes.set_parameter("comparison", comparison)
        if horizon is not None:
            self.horizon = int(np.clip(horizon, 0, len(HORIZONS_S) - 1))
        index = int(np.clip(self.frame if frame is None else frame, 0, len(self.time_s) - 1))
        self.frames = self.data.read_frames(index)
        self.frame = index
        self._nodes.set_parameter("frame", self.frame)
        self._nodes.set_parameter("horizon", self.horizon)
        self._draw_frames()
        for name, (ct_overlay, *frame_overlays) in self._overlays.items():
            state = self._compute_overlay_state(self.data.tracks[name])
            ct_overlay.draw_state(state)
            for overlay, view_frame in zip(frame_overlays, self.frames, strict=True):
                overlay.draw_state(state, view_frame.view)
        if self.data.deformation is not None:
            self._update_transform(self.data.deformation)
        self.chart.draw_track(self.track, *self._collect_recent_positions(self.track, HISTORY_S))

    def zoom_to_tumour(self) -> None:
        grid = self.track.gtv.grid
        size_mm = (grid.size * grid.spacing_mm).max() + np.ptp(self.track.trajectory_mm, 0).max()
        height_mm = 2.2 * float(size_mm)
        views.centre_ct_views(self.track.centre_mm, max(height_mm, 70))
        for index in range(len(self._frame_volumes)):
            views.set_field_of_view(views.get_frame_view(index), max(height_mm, CLOSE_UP_SIZE_MM))
        if self._gantry is not None:
            self._gantry.reset_camera()

    def _add_overlays(self, lesion_index: int, name: str) -> list[Overlay]:
        """Add a lesion's overlay for the CT views, and then one for each X-ray view."""
        track = self.data.tracks[name]
        surfaces = LesionSurfaces(
            shapes.create_surface(track.gtv),
            shapes.create_surface(track.ptv, is_centred=False) if track.ptv else None,
            track.centre_mm,
        )
        lesion_suffix = f", {name}" if len(self.data.tracks) > 1 else ""
        role = get_lesion_role(f"{PLAYER_ROLE}/ct", lesion_index)
        overlays = [Overlay(self._nodes, role, lesion_suffix, views.get_ct_views(), surfaces)]
        for index, frame in enumerate(self.frames):
            overlays.append(
                Overlay(
                    self._nodes,
                    get_lesion_role(f"{PLAYER_ROLE}/view{index}", lesion_index),
                    f" on {frame.view.name}{lesion_suffix}",
                    [views.get_frame_view(index)],
                    surfaces,
                    plane_point_mm=self.track.centre_mm,
                )
            )
        return overlays

    def _draw_frames(self) -> None:
        frames = self.frames
        if self.data.read_drrs is not None:
            pairs = zip(frames, self.data.read_drrs(self.frame), strict=True)
            frames = [combine_with_drr(frame, drr, self.comparison) for frame, drr in pairs]
        for volume, frame in zip(self._frame_volumes, frames, strict=True):
            volume.set_frame(frame)
        source_angle_deg = frames[0].view.source_angle_deg
        if self._gantry is not None and source_angle_deg is not None:
            self._gantry.set_source_angle(source_angle_deg)

    def _collect_recent_positions(self, track: Track, duration_s: float) -> tuple[Array, Array]:
        """Return the times (n,) and positions (n, horizons, 3) of the last `duration_s`."""
        start = int(np.searchsorted(self.time_s, self.time_s[self.frame] - duration_s))
        time_s = self.time_s[start : self.frame + 1]
        positions_mm = np.full((len(time_s), len(HORIZONS_S), 3), np.nan)
        for index, forecast in enumerate(track.forecasts[start : self.frame + 1]):
            if forecast.status != LOST:
                positions_mm[index] = forecast.positions_mm
        return time_s, positions_mm

    def _compute_overlay_state(self, track: Track) -> OverlayState:
        now_s = self.time_s[self.frame]
        if not track.forecasts:
            return OverlayState(gtv_mm=track.sample_truth_mm(now_s))
        forecast = track.forecasts[self.frame]
        horizon = self.get_drawn_horizon(forecast)
        truth_mm = track.sample_truth_mm(now_s + np.linspace(0, HORIZONS_S[-1], TRUTH_POINT_COUNT))
        truth_at_horizon_mm = track.sample_truth_mm(now_s + HORIZONS_S[horizon])
        if forecast.status == LOST:
            return OverlayState(truth_mm=truth_mm, truth_at_horizon_mm=truth_at_horizon_mm)
        path_mm = self._collect_recent_positions(track, _PATH_DURATION_S)[1][:, 0]
        path_mm = path_mm[np.isfinite(path_mm[:, 0])]
        return OverlayState(
            gtv_mm=forecast.positions_mm[horizon],
            path_mm=path_mm[np.linspace(0, len(path_mm) - 1, PATH_POINT_COUNT).round().astype(int)],
            forecast_mm=forecast.positions_mm,
            covariance_mm2=forecast.covariances_mm2[horizon],
            truth_mm=truth_mm,
            truth_at_horizon_mm=truth_at_horizon_mm,
        )

    def _update_transform(self, deformation: Deformation) -> None:
        """Deform the MidP by the frame's phase weights, and translate it by the truth's residual."""
        track = self.track
        assert track.truth is not None
        weights = deformation.weights[self.frame]
        modelled_mm = track.centre_mm + weights @ (track.trajectory_mm - track.centre_mm)
        residual_mm = np.float32(track.truth[1][self.frame] - modelled_mm)
        field: Array = np.broadcast_to(residual_mm, deformation.fields[0].array.shape)
        for index in np.flatnonzero(np.abs(weights) > 1e-3).tolist():
            field = field + np.float32(weights[index]) * deformation.fields[index].array
        convert.set_displacement_field(self.transform, Volume(field, deformation.fields[0].grid))
