"""The step that copies a 4DCT's sorted phases into the case."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import cast

from fastcrc import crc32

from TumorForecastLib.core.breath_hold import create_hold_phases
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.phases import Phase
from TumorForecastLib.core.settings import Scan
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.io import images
from TumorForecastLib.io.ct4d.labels import compute_time_shares
from TumorForecastLib.io.ct4d.scan import find_scan
from TumorForecastLib.io.files import compute_checksum
from TumorForecastLib.io.inventory import list_structures
from TumorForecastLib.motion import breath_hold, checks
from TumorForecastLib.steps.context import StepContext, compute_input_fingerprint
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.manifest import StepRecord
from TumorForecastLib.storage.schemas import PhaseJson, PhasesSettings, PhasesSummary
from TumorForecastLib.storage.writer import StepOutput


def load_phases(context: StepContext, scan: Scan, replace_scan: bool = False) -> None:
    """Copy the phases in. Unless `replace_scan`, a case with results refuses another scan."""
    paths = [Path(path) for path in scan.paths]
    listing = find_scan(paths, scan.phase_order, scan.series_set, scan.breath_hold)
    listing.validate()
    shares = compute_time_shares([label.percent for label in listing.labels])
    phases = [
        Phase(label.text, label.percent, share, source.series_uid, source.frame_of_reference_uid)
        for source, label, share in zip(listing.phases, listing.labels, shares, strict=True)
    ]
    if scan.breath_hold:
        phases = create_hold_phases(phases[0].series_uid, phases[0].frame_of_reference_uid)
    files = [file for source in listing.phases for file in source.files]
    settings = PhasesSettings(
        paths=[str(path.absolute()) for path in paths],
        phase_order=list(scan.phase_order),
        set=scan.series_set,
        files=compute_checksum(
            [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        ),
        first_file=str(files[0]),
        structure_sets=list(map(str, listing.structure_sets)),
        structures=[structure.name for structure in list_structures(listing)[0]],
        other_series=[
            (item.series_uid, item.reason) for item in listing.skipped if item.series_uid
        ],
    )

    def compute(directory: Path) -> StepOutput:
        volumes = listing.load(context.progress)
        if scan.breath_hold:
            volumes = breath_hold.create_hold_volumes(volumes[0])
        checksums = [_compute_pixel_checksum(volume) for volume in volumes]
        if not replace_scan:
            _validate_same_scan(context.directory, checksums)
        grid = volumes[0].grid
        summary = PhasesSummary(
            phases=[cast(PhaseJson, asdict(phase)) for phase in phases],
            scan_id=compute_checksum(checksums),
            size=grid.size.tolist(),
            spacing_mm=grid.spacing_mm.tolist(),
            lung_air_ml=checks.check_breathing_order(volumes, phases),
            instance_uids=[sorted(source.instance_uids) for source in listing.phases],
        )
        for index, volume in enumerate(volumes):
            images.write_volume(volume, directory / results.get_phase_file_name(index))
        return StepOutput(summary, listing.notes)

    context.run_step("phases", settings, compute)


def _compute_pixel_checksum(volume: Volume) -> int:
    return crc32.iso_hdlc(volume.array.data.cast("B"))


def _validate_same_scan(directory: CaseDirectory, checksums: Sequence[int]) -> None:
    """Raise `InputError` if the case has results for a scan that shares no phase with this one.

    A case stores no patient ID, so scans are compared by the CRC-32 of each phase's pixels.
    """
    records = directory.read_records()
    stored = records.pop("phases", None)
    if stored is None or not records or stored.summary["scan_id"] == compute_checksum(checksums):
        return
    if not any(checksum in checksums for checksum in _iterate_checksums(directory, stored)):
        raise InputError(
            f"{directory.path} holds results for another 4DCT: none of its phases is in this scan, "
            "which may be another patient's. Give a new directory for this scan. To evaluate on a "
            "second 4DCT of the same patient, give it as `treatment`."
        )


def _iterate_checksums(directory: CaseDirectory, record: StepRecord) -> Iterator[int]:
    for name, fingerprint in record.files.items():
        if compute_input_fingerprint(directory / name) == fingerprint:
            yield _compute_pixel_checksum(images.read_volume(directory / name))
