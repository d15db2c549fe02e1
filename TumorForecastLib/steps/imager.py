"""The step that sets the imager."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from TumorForecastLib.core.architectures import Architecture
from TumorForecastLib.core.errors import InputError, require_choice
from TumorForecastLib.core.settings import ImagerChoice
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.imager import (
    DEFAULT_FRAME_RATE_HZ,
    ROTATING_GANTRY_MESSAGE,
    Imager,
    ImagerJson,
    encode_arcs,
)
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.presets import DEFAULT_PRESET, PRESETS, create_preset_imager
from TumorForecastLib.geometry.rotating_view import Arc
from TumorForecastLib.geometry.view_parameters import estimate_isocentre_mm
from TumorForecastLib.imaging.visibility import check_scan_coverage
from TumorForecastLib.io.imagers import (
    read_imager,
    read_imager_json,
    read_stated_frame_rate_hz,
    write_imager,
)
from TumorForecastLib.io.plans import read_plan
from TumorForecastLib.steps.context import StepContext, compute_input_fingerprint
from TumorForecastLib.storage import results
from TumorForecastLib.storage.schemas import ImagerSettings, PhasesSummary
from TumorForecastLib.storage.writer import StepOutput


def resolve_imager_settings(
    context: StepContext,
    choice: ImagerChoice = ImagerChoice(),
    architecture: Architecture | None = None,
) -> ImagerSettings:
    """Merge `choice` into the case's imager settings, without writing anything.

    An `architecture` that needs one preset gets that preset with its defaults.
    """
    if choice.imager is None:
        _validate_imager_file_unchanged(context)
    if architecture is not None and (preset := architecture.imager_preset) is not None:
        if choice not in (ImagerChoice(), ImagerChoice(preset)):
            raise InputError(
                f"The {architecture.name} network needs the imager '{preset}' as it is. Leave the "
                "imager's options out."
            )
        return ImagerSettings(preset=preset)
    settings = _read_stored_settings(context)
    if choice.imager is not None:
        _replace_views(settings, str(choice.imager))
    _validate_choice(settings, choice)
    if choice.angle_deg is not None:
        settings["angle_deg"] = choice.angle_deg
    if choice.plan is not None:
        _apply_plan(context, settings, Path(choice.plan), choice)
    elif choice.isocentre_mm is not None:
        settings["isocentre_mm"] = list(choice.isocentre_mm)
    if choice.patient_position is not None:
        settings["patient_position"] = choice.patient_position
    if choice.frame_rate_hz is not None:
        settings["frame_rate_hz"] = choice.frame_rate_hz
    return settings


def create_imager(context: StepContext, settings: ImagerSettings) -> Imager:
    """Create the imager for `settings`, without writing anything."""
    if "file" in settings:
        data = settings["file"].copy()
        data["frame_rate_hz"] = settings.get("frame_rate_hz", data["frame_rate_hz"])
        if not _has_matrix(settings):
            setup = _create_setup(context, settings)
            data["isocentre_mm"] = list(setup.isocentre_mm)
            data["patient_position"] = setup.patient_position
            data["couch_angle_deg"] = setup.couch_angle_deg
            data["arcs"] = settings.get("arcs", data.get("arcs", []))
        imager = Imager.from_json(data)
    else:
        setup = _create_setup(context, settings)
        imager = create_preset_imager(
            settings["preset"],
            setup.isocentre_mm,
            settings.get("angle_deg", 0),
            settings.get("frame_rate_hz"),
            setup.patient_position,
            setup.couch_angle_deg,
            tuple(Arc(**arc) for arc in settings.get("arcs", ())),
        )
    lesions = context.select_lesion(None).lesions
    for lesion in lesions:
        subject = f"The lesion '{lesion.name}'" if len(lesions) > 1 else "The GTV"
        imager.validate_field_of_view(lesion.centroid_mm, subject)
    return imager


def store_imager(context: StepContext, settings: ImagerSettings) -> Imager:
    """Make the imager for `settings` the case's, and return it."""
    lesion_contexts = context.select_lesion(None).split_by_lesion()

    def compute(directory: Path) -> StepOutput:
        imager = create_imager(context, settings)
        write_imager(imager, directory / results.IMAGER)
        notes = [
            f"{name}: {note}" if len(lesion_contexts) > 1 else note
            for name, item in lesion_contexts.items()
            for view in imager.views
            for note in check_scan_coverage(item.model, item.lesion, view)
        ]
        if not imager.is_rotating and any(arc["sweep_deg"] for arc in settings.get("arcs", ())):
            notes.append(f"The plan has arcs, but the imager is fixed. {ROTATING_GANTRY_MESSAGE}")
        return StepOutput(notes=notes)

    for item in lesion_contexts.values():
        item.directory.require_record("trajectory", verify=False)
    return read_imager(context.run_step("imager", settings, compute).directory / results.IMAGER)


def read_stated_case_frame_rate_hz(context: StepContext) -> float | None:
    """Return the frame rate that the user stated for the case's imager, never a default."""
    settings = _read_stored_settings(context)
    # Earlier releases stored a file's rate only inside `file`, where the default is ambiguous.
    if "file" in settings and settings["file"]["frame_rate_hz"] != DEFAULT_FRAME_RATE_HZ:
        return settings.get("frame_rate_hz", settings["file"]["frame_rate_hz"])
    return settings.get("frame_rate_hz")


def read_preset_isocentre_mm(context: StepContext) -> Array | None:
    """Return the LPS isocentre of the case's preset, (3,), or None for an imager file."""
    settings = _read_stored_settings(context)
    return None if "file" in settings else np.array(_create_setup(context, settings).isocentre_mm)


def read_case_setup(context: StepContext, imager: Imager) -> PatientSetup:
    """Return the case's setup. That of matrices is HFS, with an estimated isocentre."""
    settings = _read_stored_settings(context)
    setup = imager.setup or _create_setup(context, settings)
    if not _has_matrix(settings) or "isocentre_mm" in settings["file"]:
        return setup
    x, y, z = estimate_isocentre_mm(imager.views, np.array(setup.isocentre_mm)).tolist()
    return replace(setup, isocentre_mm=(x, y, z))


def is_isocentre_assumed(context: StepContext) -> bool:
    """Return whether the imager is centred on the GTV because nothing stated an isocentre."""
    settings = _read_stored_settings(context)
    is_in_file = "file" in settings and "isocentre_mm" in settings["file"]
    return not (is_in_file or "isocentre_mm" in settings or _has_matrix(settings))


def _create_setup(context: StepContext, settings: ImagerSettings) -> PatientSetup:
    """Return the setup in `settings`, else in their file, else HFS and centred on the lesions."""
    file = settings.get("file") or ImagerJson(frame_rate_hz=0, views=[])
    x, y, z = (
        settings.get("isocentre_mm")
        or file.get("isocentre_mm")
        or _compute_lesion_centre_mm(context).tolist()
    )
    return PatientSetup(
        (x, y, z),
        settings.get("patient_position", file.get("patient_position", "HFS")),
        settings.get("couch_angle_deg", file.get("couch_angle_deg", 0.0)),
    )


def _compute_lesion_centre_mm(context: StepContext) -> Array:
    centroids_mm = np.array([lesion.centroid_mm for lesion in context.select_lesion(None).lesions])
    return ((centroids_mm.min(0) + centroids_mm.max(0)) / 2).round(2)


def _has_matrix(settings: ImagerSettings) -> bool:
    return "file" in settings and any("matrix" in view for view in settings["file"]["views"])


def _validate_choice(settings: ImagerSettings, choice: ImagerChoice) -> None:
    if choice.patient_position is not None:
        require_choice(choice.patient_position, LPS_TO_IEC, "`ImagerChoice.patient_position`")
    if _has_matrix(settings) and any(
        value is not None
        for value in (choice.angle_deg, choice.isocentre_mm, choice.plan, choice.patient_position)
    ):
        raise InputError(
            "An imager file's matrices fix its angle and isocentre. Leave out "
            "`ImagerChoice.angle_deg`, `ImagerChoice.isocentre_mm`, `ImagerChoice.plan` and "
            "`ImagerChoice.patient_position`, or name a preset."
        )
    if choice.angle_deg and ("file" in settings or PRESETS[settings["preset"]].is_rotating):
        raise InputError(
            "`ImagerChoice.angle_deg` turns only a fixed preset. An imager file or a rotating "
            "imager has its own source angles."
        )


def _apply_plan(
    context: StepContext, settings: ImagerSettings, path: Path, choice: ImagerChoice
) -> None:
    plan = read_plan(path)
    phases = context.directory.read_summary("phases", PhasesSummary)["phases"]
    scan_uids = {phase["frame_of_reference_uid"] for phase in phases} - {""}
    if plan.frame_of_reference_uid and scan_uids and plan.frame_of_reference_uid not in scan_uids:
        raise InputError(
            f"{path.name} has another FrameOfReferenceUID than the 4DCT, so its coordinates do not "
            "apply. Give this scan's plan, or `ImagerChoice.isocentre_mm` in the 4DCT's coordinates."
        )
    isocentre = plan.select_isocentre(choice.isocentre_mm)
    if isocentre.patient_position is not None:
        if choice.patient_position not in (None, isocentre.patient_position):
            raise InputError(
                f"`ImagerChoice.patient_position` is {choice.patient_position}, but {path.name} has "
                f"{isocentre.patient_position}. Leave it out."
            )
        settings["patient_position"] = isocentre.patient_position
    settings["isocentre_mm"] = list(isocentre.position_mm)
    settings["couch_angle_deg"] = isocentre.couch_angle_deg
    settings["arcs"] = encode_arcs(isocentre.arcs)


def _read_stored_settings(context: StepContext) -> ImagerSettings:
    settings = context.directory.read_settings("imager", ImagerSettings)
    return settings or ImagerSettings(preset=DEFAULT_PRESET)


def _replace_views(settings: ImagerSettings, name: str) -> None:
    """Put the preset or file `name` into `settings`, and keep the values that still apply."""
    path = Path(name)
    if name not in PRESETS and (path.suffix or path.exists()):
        settings["file"] = read_imager_json(path)
        settings.pop("preset", None)
        settings.pop("angle_deg", None)
        if _has_matrix(settings) or "isocentre_mm" in settings["file"]:
            settings.pop("isocentre_mm", None)
            settings.pop("patient_position", None)
            settings.pop("couch_angle_deg", None)
            settings.pop("arcs", None)
        if (frame_rate_hz := read_stated_frame_rate_hz(path)) is not None:
            settings["frame_rate_hz"] = frame_rate_hz
    else:
        require_choice(name, PRESETS, "imager")
        settings["preset"] = name
        settings.pop("file", None)


def _validate_imager_file_unchanged(context: StepContext) -> None:
    record = context.directory.read_records().get("imager")
    path = context.directory / results.IMAGER
    fingerprint = compute_input_fingerprint(path)
    if record and record.current and fingerprint not in (None, record.files[results.IMAGER]):
        raise InputError(
            f"{path} was edited or damaged. To use it as it is now, run `tumorforecast simulate` "
            "with that file as `ImagerChoice.imager`. To return to the case's settings, delete it."
        )
