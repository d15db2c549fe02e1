"""Ordering of the phases, and validation that they form one breathing cycle."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io import images
from TumorForecastLib.io.ct4d.labels import PhaseLabel
from TumorForecastLib.io.ct4d.listing import UNKNOWN_ORDER, ScanListing, find_repeated_labels
from TumorForecastLib.io.ct4d.sources import PhaseSource, Problem


def get_sort_key(source: PhaseSource) -> tuple[float, bool, list[str]]:
    """Order by percentage, with 0% before 100%, and then by path in natural order."""
    tokens = re.split(r"(\d+)", f"{source.relative_path}/{source.name}")
    natural_key = [token.zfill(20) for token in tokens]
    if source.label is None:
        return 100, False, natural_key
    return source.label.percent, source.label.text == "100%", natural_key


def apply_order(listing: ScanListing, phase_order: Sequence[str]) -> None:
    """Reorder the phases by `phase_order`. They are relabelled unless their labels ascend."""
    selected = _match_phases(listing.phases, phase_order)
    if len(set(selected)) < len(selected):
        raise InputError(
            f"`Scan.phase_order` names a phase twice: {', '.join(phase_order)}. Give each once."
        )
    omitted = [source for source in listing.phases if source not in selected]
    listing.skip(omitted, "not in the order given")
    percents = [source.label.percent if source.label else np.nan for source in selected]
    if not np.all(np.diff(percents) > 0):
        selected = [
            replace(source, label=PhaseLabel.from_percent(100 * index / len(selected)))
            for index, source in enumerate(selected)
        ]
    listing.phases = selected


def _match_phases(phases: list[PhaseSource], phase_order: Sequence[str]) -> list[PhaseSource]:
    """Match all entries by one type of identifier, so that "10" cannot be both a label and a row."""
    identifiers = [_list_identifiers(source, row) for row, source in enumerate(phases, 1)]
    for alternatives in zip(*identifiers, strict=True):
        matches = [
            [source for source, names in zip(phases, alternatives, strict=True) if entry in names]
            for entry in phase_order
        ]
        if all(len(match) == 1 for match in matches):
            return [match[0] for match in matches]
    rows = ", ".join(f"{row} ('{source.name}')" for row, source in enumerate(phases, 1))
    raise InputError(
        f"`Scan.phase_order` must name each phase once, all by name or all by row number: {rows}."
    )


def _list_identifiers(source: PhaseSource, row_number: int) -> list[set[str]]:
    """Return the identifiers of `source` by name, by label and by row number."""
    path = Path(source.relative_path)
    return [
        {source.name, source.relative_path, path.name, images.get_stem(path)},
        {source.label.text, source.label.text.rstrip("%")} if source.label else set(),
        {str(row_number), f"#{row_number}"},
    ]


def check_phases(listing: ScanListing) -> None:
    """Add the problems and notes of the sorted phases to `listing`."""
    if repeated_labels := find_repeated_labels(listing.phases):
        paths = [
            f"'{phase.relative_path}'"
            for phase in listing.phases
            if phase.label and phase.label.text == repeated_labels[0]
        ]
        message = (
            f"Phase {repeated_labels[0]} is given twice, in {' and '.join(paths)}. "
            "Remove one of them."
        )
        listing.problems.append(Problem("repeated_phase", message))
    _skip_equivalent_phases(listing)
    listing.problems += [phase.problem for phase in listing.phases if phase.problem]
    if problem := _find_cycle_problem(listing):
        listing.problems.append(problem)
    elif note := _format_weighting_note(listing.labels):
        listing.notes.append(note)


def _skip_equivalent_phases(listing: ScanListing) -> None:
    """Skip a phase that has its predecessor's percentage under another label, as 100% and 0% do."""
    for previous, phase in pairwise(list(listing.phases)):
        if (
            previous.label
            and phase.label
            and previous.label.percent == phase.label.percent
            and previous.label != phase.label
        ):
            listing.phases.remove(phase)
            listing.skip([phase], f"the same moment of the cycle as '{previous.name}'")


def _find_cycle_problem(listing: ScanListing) -> Problem | None:
    phase_count = len(listing.phases)
    voxel_count = sum(math.prod(phase.size) for phase in listing.phases)
    if phase_count < limits.MIN_PHASES:
        actual = "a single 3D CT" if phase_count == 1 else f"{phase_count} phases"
        remedy = " For a breath-hold CT or a phantom, give `Scan.breath_hold`." * (phase_count == 1)
        return Problem(
            "too_few_phases",
            f"This is {actual}, not a 4DCT.{listing.format_skipped()} Give the directory that "
            f"holds all the breathing phases, at least {limits.MIN_PHASES}.{remedy}",
        )
    if phase_count > limits.MAX_PHASES or voxel_count > limits.MAX_VOXELS:
        return Problem(
            "scan_too_large",
            f"This 4DCT has {phase_count} phases and {voxel_count:,} voxels. The limit is "
            f"{limits.MAX_PHASES} phases and {limits.MAX_VOXELS:,} voxels: crop it, or reconstruct thicker "
            "slices.",
        )
    if len(listing.labels) < phase_count:
        return Problem(
            "unlabelled_phases",
            "The series have no phase label, so their order is unknown. Give it with "
            "`Scan.phase_order`, by the names or row numbers that `inspect` lists.",
            UNKNOWN_ORDER,
        )
    return None


def _format_weighting_note(labels: Sequence[PhaseLabel]) -> str | None:
    if labels[0].is_amplitude_bin:
        return (
            "The phases are amplitude bins, which have unequal durations. The MidP weights each by "
            "the time that a cosine breath spends in it."
        )
    gaps = np.diff([*(label.percent for label in labels), labels[0].percent + 100])
    if gaps.max() > 1.5 * np.median(gaps):
        missing_percent = (labels[int(gaps.argmax())].percent + np.median(gaps)) % 100
        return f"Phase {missing_percent:g}% is missing. The MidP gives its neighbours more weight."
    return None
