"""The PTV that a fraction's positions are compared with."""

from itertools import product
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.fraction import DEFAULT_MARGIN_MM, Review
from TumorForecastLib.core.parameters import PATH_TYPES, to_list
from TumorForecastLib.core.settings import MIDP, Gtv
from TumorForecastLib.evaluation.fractions.coverage import MarginPtv, Ptv, StructurePtv, crop_gtv
from TumorForecastLib.geometry.expansion import Surface
from TumorForecastLib.io.contours.reader import Contour, ScanContext, read_contours
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.storage.schemas import PhasesSettings, PhasesSummary

_PTV_TERMS = {
    ", or a point as `Gtv.point_mm`": "",
    ", or its phase as `Gtv.phase`": "",
    "`Gtv.source`": "`Review.ptv`",
    "`Gtv.name`": "`Review.ptv_name`",
    "The GTV": "The PTV",
}
"""Rewrites the contour reader's messages."""


def create_ptvs(context: StepContext, settings: Review) -> list[Ptv]:
    """Return the PTV of each of the case's lesions."""
    if not settings.ptv:
        is_hold = context.model.cycle.is_breath_hold
        return [_create_margin_ptv(lesion, settings, is_hold) for lesion in context.lesions]
    contours = _read_structures(context, settings)
    return [_select_structure(lesion, contours) for lesion in context.lesions]


def _create_margin_ptv(lesion: Lesion, settings: Review, is_breath_hold: bool) -> Ptv:
    margin_mm = np.broadcast_to(settings.margin_mm or DEFAULT_MARGIN_MM, 3)
    size = f"{margin_mm[0]:g} mm"
    if np.ptp(margin_mm):
        size = "{:g} / {:g} / {:g} mm".format(*margin_mm)
    if settings.margin_mm or is_breath_hold:
        return MarginPtv(f"GTV + {size}", crop_gtv(lesion), margin_mm, np.zeros((1, 3)))
    path_mm = lesion.trajectory_mm - lesion.centroid_mm
    return MarginPtv(f"ITV + {size}", crop_gtv(lesion), margin_mm, path_mm)


def _read_structures(context: StepContext, settings: Review) -> list[Contour]:
    directory = context.directory
    scan_settings = directory.read_settings("phases", PhasesSettings)
    assert scan_settings is not None
    scan = ScanContext(
        directory.read_phases(),
        context.model.midp.grid,
        [path for path in map(Path, scan_settings["structure_sets"]) if path.is_file()],
        scan_settings["other_series"],
        directory.read_summary("phases", PhasesSummary).get("instance_uids", ()),
    )
    contours = []
    names = to_list(settings.ptv_name, str, "`Review.ptv_name`") or [None]
    for source, name in product(to_list(settings.ptv, PATH_TYPES, "`Review.ptv`"), names):
        try:
            contours += read_contours(Gtv(source, name=name, fallback_phase=MIDP), scan)
        except InputError as error:
            message = str(error)
            for term, replacement in _PTV_TERMS.items():
                message = message.replace(term, replacement)
            raise InputError(message) from error
    return contours


def _select_structure(lesion: Lesion, contours: list[Contour]) -> Ptv:
    centroid_mm = lesion.centroid_mm
    matches = [
        item for item in contours if Surface(item.mask).contains_points(centroid_mm[None])[0]
    ]
    if len(matches) != 1:
        listed = ", ".join(item.format_description() for item in matches or contours)
        raise InputError(
            f"{len(matches)} of the PTVs contain the lesion '{lesion.name}', at "
            f"{centroid_mm.round().tolist()}: they are {listed}. Give one `Review.ptv` or "
            "`Review.ptv_name` for each lesion."
        )
    (contour,) = matches
    title = f"Structure '{contour.name}'" if contour.name else "Mask"
    return StructurePtv(f"{title}, {contour.mask.volume_ml:.1f} mL", crop_gtv(lesion), contour.mask)
