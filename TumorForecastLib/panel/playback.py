"""The playback controls: play button, frame slider, horizon and status line."""

import time

import numpy as np
import qt

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.volume import Array
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.scene.comparison import COMPARISONS
from TumorForecastLib.scene.display import Display
from TumorForecastLib.scene.player import Player
from TumorForecastLib.scene.status_text import format_player_status

LEGEND = (
    "Orange: the GTV and its forecast path over the next second. Yellow: the 95 % region. "
    "Blue: the recent path. Green, dashed: the truth."
)
_TIMER_INTERVAL_MS = 15
_MAX_FRAME_INTERVAL_S = 1.0
"""A longer pause, as between the CBCT and an arc, is played in this time."""


class PlaybackControls:
    """Controls the player while it plays a fraction, or with `is_for_fractions` False, does not."""

    def __init__(self, display: Display, is_for_fractions: bool) -> None:
        self._display = display
        self._is_for_fractions = is_for_fractions
        self._first_frame_clock_s = 0.0
        self._timer = widgets.create_timer(_TIMER_INTERVAL_MS, self._advance_frame)
        self._play_button = widgets.create_button(
            "Play", "Play or pause, in real time", self._toggle_playback
        )
        self.slider = qt.QSlider(qt.Qt.Horizontal)
        self.slider.setToolTip("The frame")
        self.slider.connect("valueChanged(int)", lambda _: self._show_frame())
        self.slider.connect("sliderPressed()", self.pause)
        choices = [(str(index), f"{value:g} s ahead") for index, value in enumerate(HORIZONS_S)]
        self.horizon_box = fields.create_choice_field(choices).widget
        self.horizon_box.setToolTip("The horizon at which the GTV is drawn")
        self.comparison_box = fields.create_choice_field(list(COMPARISONS.items())).widget
        self.comparison_box.setToolTip("How the frame is mixed with its DRR")
        box = self.comparison_box if is_for_fractions else self.horizon_box
        box.setMinimumContentsLength(10)
        box.connect("currentIndexChanged(int)", lambda _: self._show_frame())
        self.status_label = widgets.create_label()
        self.widget = widgets.create_column(
            widgets.create_row(self._play_button, self.slider, box), self.status_label
        )

    @property
    def player(self) -> Player | None:
        is_fraction = self._display.fraction_name is not None
        if self._display.is_live or is_fraction != self._is_for_fractions:
            return None
        return self._display.player

    def refresh(self) -> None:
        """Update the controls from the player, without emitting their signals."""
        player = self.player
        self.widget.setVisible(player is not None)
        if player is None:
            self.pause()
            return
        widgets.set_label_text(self.status_label, format_player_status(player))
        controls = (self.slider, self.horizon_box, self.comparison_box)
        for control in controls:
            control.blockSignals(True)
        self.slider.setRange(0, len(player.time_s) - 1)
        self.slider.setValue(player.frame)
        self.horizon_box.setCurrentIndex(player.horizon)
        self.comparison_box.setCurrentIndex(list(COMPARISONS).index(player.comparison))
        for control in controls:
            control.blockSignals(False)

    def pause(self) -> None:
        self._timer.stop()
        self._play_button.setText("Play")

    def _toggle_playback(self) -> None:
        player = self.player
        if self._timer.isActive() or player is None:
            self.pause()
            return
        self._first_frame_clock_s = time.monotonic() - _compute_offsets_s(player)[player.frame]
        self._play_button.setText("Pause")
        self._timer.start()

    def _advance_frame(self) -> None:
        """Select the frame by the clock, so that slow rendering skips frames. Playback loops."""
        player = self.player
        if player is None or len(player.time_s) < 2:
            self.pause()
            return
        offsets_s = _compute_offsets_s(player)
        elapsed_s = (time.monotonic() - self._first_frame_clock_s) % (offsets_s[-1] + offsets_s[1])
        self.slider.setValue(int(np.searchsorted(offsets_s, elapsed_s, "right")) - 1)

    def _show_frame(self) -> None:
        player = self.player
        if player is None:
            return
        comparison = list(COMPARISONS)[self.comparison_box.currentIndex]
        try:
            player.show(self.slider.value, self.horizon_box.currentIndex, comparison)
        except (InputError, OSError) as error:
            self.pause()
            widgets.set_label_text(self.status_label, str(error), is_error=True)
            return
        if self._display.mode != "frames":
            self._display.set_mode("frames")
        widgets.set_label_text(self.status_label, format_player_status(player))


def _compute_offsets_s(player: Player) -> Array:
    intervals_s = np.diff(player.time_s, prepend=player.time_s[0])
    return np.cumsum(np.minimum(intervals_s, _MAX_FRAME_INTERVAL_S))
