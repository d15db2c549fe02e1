"""The check of a recording against its own pixels, by registering a few frames to the CT."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.imager import ROTATING_GANTRY_MESSAGE
from TumorForecastLib.imaging import recording_faults as faults
from TumorForecastLib.imaging.frame_matching import (
    FrameMatcher,
    Sample,
    fit_bone_offset_mm,
    is_depth_resolved,
)
from TumorForecastLib.io.projections.conventions import Convention
from TumorForecastLib.io.projections.recording import Recording

_FRAME_COUNT = 8
_TRIAL_FRAME_COUNT = 3
"""The frames on which each convention or fault is tried, and the least for one part."""
_POOR_CORRELATION = 0.22
_GOOD_CORRELATION = 0.4
"""On simulated frames of chest CTs, the median is 0.38 to 0.8, and under 0.15 for another patient."""
_EXPLAINED_RATIO = 0.85
"""A turn explains a single frame if it then correlates this well, relative to the best frame."""
_MAX_SHIFT_DEVIATION_MM = 5.0
_MIN_FLEX_GAIN_MM = 0.3


@dataclass(frozen=True, eq=False)
class _Group:
    """Frames that are checked together: one view, one part, or single images of one format."""

    stack_indices: list[int]
    time_indices: Array
    view_index: int = 0


def check_recording(recording: Recording, ct: Volume) -> Recording:
    """Return `recording` with its open conventions settled, and its bones' offset from `ct`.

    Raises:
        InputError: The frames do not show `ct` in their geometry. The message has the likely cause.
    """
    return check_recordings([recording], ct)[0]


def check_recordings(recordings: Sequence[Recording], ct: Volume) -> list[Recording]:
    matcher = FrameMatcher(ct)
    return [_Check(recording, matcher).run_checks() for recording in recordings]


class _Check:
    def __init__(self, recording: Recording, matcher: FrameMatcher) -> None:
        self._recording = recording
        self._matcher = matcher
        self._notes: list[str] = []

    def run_checks(self) -> Recording:
        groups = _list_groups(self._recording)
        frame_count = max(_FRAME_COUNT // len(groups), _TRIAL_FRAME_COUNT)
        parts: dict[int, list[Sample]] = {}
        for group in groups:
            self._select_convention(group)
            samples = self._read_samples(group, frame_count)
            if not samples:
                self._notes.append(
                    f"The frames of {self._get_name(group)} show too little anatomy to be checked "
                    "against the planning CT."
                )
                continue
            self._validate_samples(group, samples)
            if self._is_offset_y_reversed(group, samples):
                convention = self._get_conventions(group)[0]
                is_reversed = not convention.is_offset_y_reversed
                self._set_convention(group, replace(convention, is_offset_y_reversed=is_reversed))
                self._notes.append(
                    f"The bones in {self._get_name(group)} are steadier with the detector's "
                    "longitudinal offsets negated, so they are negated."
                )
                samples = self._read_samples(group, frame_count)
            part_index = group.stack_indices[0] - group.view_index
            parts.setdefault(part_index, []).extend(samples.values())
        offsets_mm = {
            index: self._measure_offset_mm(index, items) for index, items in parts.items()
        }
        notes = (*self._recording.notes, *self._notes)
        return replace(self._recording, notes=notes, bone_offsets_mm=offsets_mm)

    def _get_name(self, group: _Group) -> str:
        return self._recording.paths[group.stack_indices[0]].name

    def _get_conventions(self, group: _Group) -> tuple[Convention, ...]:
        return self._recording.stacks[group.stack_indices[0]].conventions

    def _set_convention(self, group: _Group, convention: Convention) -> None:
        stacks = list(self._recording.stacks)
        for index in group.stack_indices:
            stacks[index] = replace(stacks[index], conventions=(convention,))
        self._recording = replace(self._recording, stacks=stacks)

    def _read_samples(self, group: _Group, frame_count: int) -> dict[int, Sample]:
        """Return the usable ones of `frame_count` evenly spread frames, by time index."""
        samples = {
            index: self._matcher.prepare_frame(self._recording.read_frame(index, group.view_index))
            for index in _select_evenly(group.time_indices.tolist(), frame_count)
        }
        return {index: sample for index, sample in samples.items() if sample.is_usable}

    def _select_convention(self, group: _Group) -> None:
        conventions = self._get_conventions(group)
        if len(conventions) == 1:
            return
        correlations = {}
        for convention in conventions:
            self._set_convention(group, convention)
            samples = self._read_samples(group, _TRIAL_FRAME_COUNT)
            correlations[convention] = self._matcher.correlate_samples(list(samples.values()))
            if correlations[convention] > _GOOD_CORRELATION:
                break
        best = max(correlations, key=correlations.__getitem__)
        is_settled = correlations[best] > _POOR_CORRELATION
        self._set_convention(group, best if is_settled else conventions[0])
        if is_settled and best.describe():
            self._notes.append(
                f"The pixels of {self._get_name(group)} show that {best.describe()}."
            )

    def _validate_samples(self, group: _Group, samples: dict[int, Sample]) -> None:
        matches = {index: self._matcher.match_sample(item) for index, item in samples.items()}
        correlations = {index: match.correlation for index, match in matches.items()}
        median = float(np.median(list(correlations.values())))
        # A small field reaches a weak correlation by chance, but then at random shifts.
        shifts_mm = np.array([match.bone_shift_mm[1] for match in matches.values()])
        deviation_mm = np.median(np.abs(shifts_mm - np.median(shifts_mm)))
        is_chance = median < _GOOD_CORRELATION and deviation_mm > _MAX_SHIFT_DEVIATION_MM
        cause = self._find_cause(group, samples, correlations)
        if cause is None and (median < _POOR_CORRELATION or is_chance):
            cause = (
                "they are of another patient, isocentre or imager, or a rotation has no angles. "
                "Check the files, and the case's imager."
            )
        if cause is not None:
            raise InputError(
                f"The frames of {self._get_name(group)} do not match the planning CT (correlation "
                f"{median:.2f}). Most likely {cause}"
            )
        if median < _GOOD_CORRELATION:
            self._notes.append(
                f"The frames of {self._get_name(group)} match the planning CT only weakly "
                f"(correlation {median:.2f}). Check the patient and the imager."
            )

    def _find_cause(
        self, group: _Group, samples: dict[int, Sample], correlations: dict[int, float]
    ) -> str | None:
        recording = self._recording
        matcher = self._matcher
        if cause := self._find_rotation(samples, correlations):
            return cause
        is_doubtful = np.mean(np.less(list(correlations.values()), _GOOD_CORRELATION)) > 0.25
        indices = _select_evenly(list(samples), _TRIAL_FRAME_COUNT)
        # A reversed direction is invisible at 0 and 180 degrees, where a turn starts and ends.
        if is_doubtful:
            indices = sorted(samples, key=correlations.__getitem__)[:_TRIAL_FRAME_COUNT]
        trial = [samples[index] for index in indices]
        intensity_type = recording.stacks[group.stack_indices[0]].intensity_type
        if not is_doubtful and not faults.find_best_fault(
            matcher, trial, faults.list_pixel_faults(trial, intensity_type)
        ):
            return None
        candidates = faults.list_pixel_faults(trial, intensity_type)
        if recording.imager.is_rotating:
            poses = [(recording.get_geometry(item), recording.get_setup(item)) for item in indices]
            candidates = chain(candidates, faults.list_geometry_faults(trial, poses))
        return faults.find_best_fault(matcher, trial, candidates) or faults.find_displacement(
            matcher, trial[:2]
        )

    def _find_rotation(
        self, samples: dict[int, Sample], correlations: dict[int, float]
    ) -> str | None:
        """Describe a change of angle in frames that are all given the same view."""
        first, *others = samples.values()
        if len(others) < 2 or not all(
            np.allclose(item.view.axis, first.view.axis, atol=0.02) for item in others
        ):
            return None
        values = list(correlations.values())
        is_transient = max(values) > _GOOD_CORRELATION and np.median(values) < _POOR_CORRELATION
        pivot_mm = first.view.unproject(
            np.divide(first.view.size, 2), self._matcher.centre_mm @ first.view.axis
        )
        turned = [
            item
            for item in samples.values()
            if faults.is_view_turned(self._matcher, item, pivot_mm)
        ]
        # One frame that is far from the CT, as between breath-holds, can gain from a turn by chance.
        is_rotation = len(turned) > 1 or any(
            faults.is_view_turned(self._matcher, item, pivot_mm, _EXPLAINED_RATIO * max(values))
            for item in turned
        )
        if len(turned) == len(samples):
            return "the source angle is several degrees from the view's. Check the case's imager."
        if is_transient or is_rotation:
            remedy = "" if self._recording.imager.is_rotating else f" {ROTATING_GANTRY_MESSAGE}"
            return (
                f"the gantry rotates, and the frames have no angles.{remedy} Give each frame's "
                "source_angle_deg in `times`."
            )
        return None

    def _is_offset_y_reversed(self, group: _Group, samples: dict[int, Sample]) -> bool:
        """Return whether the panel's flex, with the opposite sign, explains the bones' SI motion."""
        if not self._get_conventions(group)[0].is_offset_y_uncertain or len(samples) < 6:
            return False
        shifts_mm = [self._matcher.match_sample(item).bone_shift_mm[1] for item in samples.values()]
        flex_mm = [
            item.detector_offset_mm[1] * item.sad_mm / item.sid_mm
            for item in map(self._recording.get_geometry, samples)
        ]
        reversed_sd_mm = np.std(shifts_mm + 2 * np.array(flex_mm))
        return bool(np.std(shifts_mm) > reversed_sd_mm + _MIN_FLEX_GAIN_MM)

    def _measure_offset_mm(self, part_index: int, samples: list[Sample]) -> Array:
        matches = [self._matcher.match_sample(sample) for sample in samples]
        median = np.median([match.correlation for match in matches])
        matches = [
            match for match in matches if match.correlation >= min(median, _POOR_CORRELATION)
        ]
        offset_mm = fit_bone_offset_mm(matches)
        name = self._recording.paths[part_index].name
        subject = name if len(self._recording.views) == 1 else "the frames"
        coordinates = ", ".join(f"{value:+.1f}" for value in offset_mm.round(1) + 0.0)
        scope = "" if is_depth_resolved(matches) else ", across the beam"
        self._notes.append(
            f"The bones in {subject} are LPS ({coordinates}) mm from the planning CT's{scope} "
            f"({len(matches)} frame(s), correlation {median:.2f})."
        )
        return offset_mm


def _select_evenly(items: list[int], count: int) -> list[int]:
    positions = np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))
    return [items[position] for position in positions]


def _list_groups(recording: Recording) -> list[_Group]:
    if not recording.imager.is_rotating:
        time_indices = np.arange(len(recording))
        return [_Group([index], time_indices, index) for index in range(len(recording.stacks))]
    stack_indices: dict[object, list[int]] = {}
    for index in np.unique(recording.part_indices).tolist():
        stack = recording.stacks[index]
        key = (stack.format_name, stack.conventions) if stack.frame_count == 1 else index
        stack_indices.setdefault(key, []).append(index)
    return [
        _Group(indices, np.flatnonzero(np.isin(recording.part_indices, indices)))
        for indices in stack_indices.values()
    ]
