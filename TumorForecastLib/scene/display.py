"""Synchronisation of the scene's nodes with the case directory."""

import msgspec
import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.scene import anatomy, convert, views
from TumorForecastLib.scene.checksums import compute_step_checksum, list_source_checksums
from TumorForecastLib.scene.contouring import ContourDraft
from TumorForecastLib.scene.fraction_playback import read_fraction_playback
from TumorForecastLib.scene.nodes import NodeRegistry
from TumorForecastLib.scene.playback import PlaybackData, read_drr_playback
from TumorForecastLib.scene.player import PLAYER_ROLE, Player
from TumorForecastLib.scene.replay import Replay, read_replay_playback
from TumorForecastLib.scene.runner import SceneUpdate
from TumorForecastLib.storage import fractions, results
from TumorForecastLib.storage.case_directory import CaseDirectory

MODES = ("phases", "contour", "model", "frames")
"""What the CT views show: the 4DCT, the image being contoured, the deformed MidP, or playback."""
_REQUIRED_ROLES = {
    "phases": ("sequence", "volume", "browser"),
    "registration": ("midp", "sequence", "transform", "browser"),
    "contour": ("segmentation",),
    "trajectory": ("gtv", "loop"),
}
"""The nodes of each step, which are rebuilt if one is missing."""
_MODE_BY_DISPLAYED_ROLE = {
    "contour/segmentation": "contour",
    "trajectory/gtv": "model",
    "trajectory/loop": "model",
}
_MODE_BY_BROWSER_ROLE = {"phases/browser": "phases", "registration/browser": "model"}
_CONTOUR_VIEW_HEIGHT_MM = 160


class Display:
    """The nodes of the open case. The scene parameter "stamps" has each step's checksum."""

    def __init__(self, nodes: NodeRegistry) -> None:
        self._nodes = nodes
        self.draft = ContourDraft(nodes)
        self.player: Player | None = None
        self.is_live = False
        """Whether a live feed owns the player."""
        self._playback_key: object = None

    @property
    def mode(self) -> str:
        return str(self._nodes.get_parameter("mode", "phases"))

    @property
    def replay(self) -> Replay | None:
        """The recording that is played in place of the case's DRRs."""
        return msgspec.convert(self._nodes.get_parameter("recording"), Replay | None)

    @property
    def fraction_name(self) -> str | None:
        """The fraction that is played in place of the case's DRRs."""
        return self._nodes.get_parameter("fraction")

    def set_replay(self, case: CaseDirectory, replay: Replay | None) -> None:
        """Play `replay` from the next `sync_nodes` on, or with None the case's DRRs."""
        if replay is not None:
            replay = msgspec.structs.replace(replay, source_checksums=list_source_checksums(case))
        self._nodes.set_parameter("recording", msgspec.to_builtins(replay))
        self._nodes.set_parameter("fraction", None)
        self._nodes.set_parameter("frame", 0)
        self._playback_key = None

    def set_fraction(self, name: str) -> None:
        """Play the fraction `name` from the next `sync_nodes` on."""
        for parameter, value in (("fraction", name), ("recording", None), ("frame", 0)):
            self._nodes.set_parameter(parameter, value)
        self._playback_key = None

    def set_live(self, is_live: bool) -> None:
        """Remove the player, which a live feed or the next `sync_nodes` creates again."""
        self.is_live = is_live
        self.release_player()
        self._nodes.remove_nodes(PLAYER_ROLE)

    def clear_nodes(self) -> None:
        self.draft.discard()
        self._nodes.remove_nodes()
        for name in ("stamps", "recording", "fraction", "frame", "mode", "lesion"):
            self._nodes.set_parameter(name, None)
        self.release_player()

    def release_player(self) -> None:
        """Drop the player's node references, before the scene removes the nodes."""
        self.player = None
        self._playback_key = None

    def has_scan_of(self, case: CaseDirectory) -> bool:
        """Return whether the scene has the phases of `case`, as it does after the case moved."""
        checksums = self._nodes.get_parameter("stamps", {})
        return bool(checksums.get("phases") == compute_step_checksum(case, "phases"))

    def sync_nodes(self, case: CaseDirectory) -> SceneUpdate:
        """Rebuild the nodes of each step that changed, and remove those of steps that are not done."""
        checksums = self._nodes.get_parameter("stamps", {})
        for step, roles in _REQUIRED_ROLES.items():
            checksum = compute_step_checksum(case, step)
            is_complete = checksum is None or all(self._nodes[f"{step}/{role}"] for role in roles)
            if checksum != checksums.get(step) or not is_complete:
                self.release_player()
                # A scene that is saved or closed in between must not count the step as shown.
                self._nodes.set_parameter("stamps", checksums | {step: "incomplete"})
                yield from self._rebuild_step_nodes(case, step)
                checksums[step] = checksum
                self._nodes.set_parameter("stamps", checksums)
                yield
        yield from self._sync_player(case)
        yield
        self.set_mode(self.mode)

    def create_player(self, case: CaseDirectory, data: PlaybackData) -> Player:
        """Replace the player, until the next `sync_nodes`."""
        self.release_player()
        rotating_view = None
        if case.is_done("imager"):
            rotating_view = results.read_case_imager(case).rotating_view
        self.player = Player(self._nodes, data, _get_lesion_name(case), rotating_view)
        return self.player

    def _rebuild_step_nodes(self, case: CaseDirectory, step: str) -> SceneUpdate:
        if step == "contour":
            if case.is_done(step):
                yield from self.draft.load_contour(case)
            else:
                self.draft.discard()
            return
        self._nodes.remove_nodes(step)
        if compute_step_checksum(case, step) is not None:
            add_nodes = {
                "phases": anatomy.add_phases,
                "registration": anatomy.add_registration,
                "trajectory": anatomy.add_trajectories,
            }[step]
            yield from add_nodes(self._nodes, case)

    def _sync_player(self, case: CaseDirectory) -> SceneUpdate:
        replay = self.replay
        if replay and (
            replay.source_checksums != list_source_checksums(case) or not replay.is_playable
        ):
            replay = None
            self._nodes.set_parameter("recording", None)
        if self.fraction_name not in fractions.list_fraction_names(case):
            self._nodes.set_parameter("fraction", None)
        source: object = None
        reader = None
        if self.fraction_name is not None:
            source = self.fraction_name
            reader = read_fraction_playback(case, self.fraction_name, _get_lesion_name(case))
        elif replay is not None:
            source = replay
            reader = read_replay_playback(
                case, replay, convert.get_volume_view(self._nodes["registration/midp"])
            )
        elif case.is_done("drr"):
            source = [compute_step_checksum(case, step) for step in ("drr", "forecast")]
            reader = read_drr_playback(case)
        key = (source, case.path, _get_lesion_name(case))
        if key == self._playback_key and self._nodes[f"{PLAYER_ROLE}/frame0"]:
            return
        self.release_player()
        self._nodes.remove_nodes(PLAYER_ROLE)
        if reader is not None:
            try:
                data = yield from reader
            except (InputError, OSError):
                self.set_replay(case, None)  # so that the next step does not fail on it again
                raise
            yield
            self.create_player(case, data)
            self._playback_key = key

    def set_mode(self, mode: str, zoom: bool = False) -> None:
        """Switch the views to `mode`, or to the nearest earlier one of `MODES` that has data."""
        nodes = self._nodes
        midp = nodes["registration/midp"]
        backgrounds = {
            "phases": nodes["phases/volume"],
            "contour": self.draft.image,
            "model": midp,
            "frames": self.player and midp,
        }
        candidates = MODES[MODES.index(mode) :: -1]
        mode = next((candidate for candidate in candidates if backgrounds[candidate]), "phases")
        nodes.set_parameter("mode", mode)
        views.show_volume(backgrounds[mode], views.get_ct_views()[:3])
        player = self.player if mode == "frames" else None
        transform = player.transform if player else nodes["registration/transform"]
        for node in filter(None, (midp, nodes["trajectory/gtv"])):
            node.SetAndObserveTransformNodeID(transform.GetID() if transform else None)
        for role, role_mode in _MODE_BY_DISPLAYED_ROLE.items():
            for node in nodes.list_nodes(role):
                node.GetDisplayNode().SetVisibility(mode == role_mode)
        for role, role_mode in _MODE_BY_BROWSER_ROLE.items():
            if nodes[role] is not None and mode != role_mode:
                nodes[role].SetPlaybackActive(False)
        if player:
            player.show()
            player.chart.show()
        else:
            for node in nodes.list_nodes(f"{PLAYER_ROLE}/ct"):
                node.GetDisplayNode().SetVisibility(False)
        if zoom and backgrounds[mode]:
            self._zoom_views(mode)

    def _zoom_views(self, mode: str) -> None:
        if self.player and mode == "frames":
            self.player.zoom_to_tumour()
        elif mode != "phases" and (mask := self.draft.extract_mask()):
            views.centre_ct_views(mask.get_points_mm().mean(0), _CONTOUR_VIEW_HEIGHT_MM)
        else:
            bounds_ras = np.zeros((3, 2))
            self._nodes["phases/volume"].GetRASBounds(bounds_ras.ravel())
            height_mm = float(np.ptp(bounds_ras, axis=1)[1:].max())
            views.centre_ct_views(convert_lps_ras(bounds_ras.mean(1)), height_mm)


def _get_lesion_name(case: CaseDirectory) -> str:
    """Return the selected lesion's name, even if its contour is outdated."""
    lesions = case.split_by_lesion().items()
    return next((name for name, lesion in lesions if lesion.lesion == case.lesion), "")
