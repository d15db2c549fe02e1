"""Selection of the one CT of a breath-hold scan."""

import math
from dataclasses import replace

from TumorForecastLib.core import limits
from TumorForecastLib.core.breath_hold import HOLD_LABEL, LEVELS
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.ct4d.labels import PhaseLabel
from TumorForecastLib.io.ct4d.listing import AMBIGUOUS_SET, ScanListing
from TumorForecastLib.io.ct4d.sources import PhaseSource, Problem


def select_ct(listing: ScanListing, sources: list[PhaseSource], set_number: int | None) -> None:
    """Make the CT with the 1-based `set_number`, or the only one, the one phase of `listing`."""
    if not sources:
        message = f"There is no CT for `Scan.breath_hold`.{listing.format_skipped()}"
        listing.problems.append(Problem("too_few_phases", message))
        return
    if set_number is not None and not 1 <= set_number <= len(sources):
        raise InputError(f"There is no CT {set_number} for `Scan.series_set`, of {len(sources)}.")
    if len(sources) > 1:
        listing.sets = [f"set {number} ('{item.name}')" for number, item in enumerate(sources, 1)]
        if set_number is None:
            message = (
                f"`Scan.breath_hold` takes one CT, and there are {len(sources)}. Omit it for a 4DCT, "
                f"or choose one with `Scan.series_set`: {'; '.join(listing.sets)}."
            )
            listing.problems.append(Problem("several_scans", message, AMBIGUOUS_SET))
    source = sources[(set_number or 1) - 1]
    listing.skip([item for item in sources if item is not source], "another CT")
    listing.phases = [replace(source, label=PhaseLabel(HOLD_LABEL, 0.0))]
    if source.problem:
        listing.problems.append(source.problem)
    if (voxel_count := math.prod(source.size)) > (limit := limits.MAX_VOXELS // len(LEVELS)):
        message = f"This CT has {voxel_count:,} voxels, and the limit is {limit:,}. Crop it."
        listing.problems.append(Problem("scan_too_large", message))
