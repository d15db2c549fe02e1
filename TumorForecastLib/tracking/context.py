"""The planning data that a tracker has before its first frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from TumorForecastLib.core.architectures import ARCHITECTURES, COMPACT, TRAJVIVIT
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.crop import (
    DEFAULT_RESOLUTION,
    Crop,
    compute_crop_mm,
    create_lesion_crop,
    create_paper_crop,
)
from TumorForecastLib.imaging.lesion_views import LesionViews
from TumorForecastLib.io.checkpoints import CheckpointMetadata, PatientGeometry
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel

_TRAINING_ANGLE_STEP_DEG = 15
_CHECKPOINT_REMEDY = (
    "Train on this case, fine-tune from it by training with it as `checkpoint`, or use a "
    "multi-patient one."
)


@dataclass(frozen=True, eq=False)
class TrackingContext:
    model: MotionModel
    lesion: Lesion
    imager: Imager
    crops: tuple[Crop, ...]
    """One for each view of `imager`. A rotating view has its lesion-centred view at 0 degrees."""
    scan_id: str = ""
    """A checksum of the phases' pixels, which distinguishes patients without naming them."""

    @staticmethod
    def create(
        model: MotionModel,
        lesion: Lesion,
        imager: Imager,
        network: str = COMPACT.name,
        crop_mm: float | None = None,
        resolution: int = DEFAULT_RESOLUTION,
        scan_id: str = "",
    ) -> "TrackingContext":
        """Create a context with the crops of architecture `network`."""
        if ARCHITECTURES[network] == TRAJVIVIT:
            _validate_parallel_view(imager, lesion)
            crops = [create_paper_crop(lesion, view) for view in imager.views]
        elif (rotating_view := imager.rotating_view) is not None:
            crop_mm = crop_mm or max(
                compute_crop_mm(lesion, rotating_view.create_view(angle_deg))
                for angle_deg in range(0, 180, 30)
            )
            views = LesionViews(lesion.centroid_mm, crop_mm / resolution, resolution)
            crops = [Crop.from_whole_view(views.create_view(imager.views[0]))]
        else:
            crops = [create_lesion_crop(lesion, view, crop_mm, resolution) for view in imager.views]
        return TrackingContext(model, lesion, imager, tuple(crops), scan_id)

    @staticmethod
    def from_checkpoint(
        metadata: CheckpointMetadata,
        model: MotionModel,
        lesion: Lesion,
        imager: Imager,
        scan_id: str,
    ) -> "TrackingContext":
        """Create a context for a checkpoint. Raises `InputError` if it is for another case."""
        if metadata.is_patient_specific:
            if scan_id not in metadata.scan_ids:
                raise InputError(
                    f"This checkpoint is specific to another patient's 4DCT. {_CHECKPOINT_REMEDY}"
                )
            _validate_geometry(metadata.geometry, lesion, imager)
        return TrackingContext.create(
            model, lesion, imager, metadata.network, metadata.crop_mm, metadata.resolution, scan_id
        )

    @cached_property
    def depth_axis(self) -> Array:
        """The unit direction that the imager cannot observe, or zeros if its views cross."""
        return self.imager.get_depth_axis(self.lesion.centroid_mm)

    @cached_property
    def pixel_sizes_mm(self) -> Array:
        """The size of each crop's pixels at the lesion, (views,)."""
        return np.array(
            [crop.view.get_mean_pixel_mm(self.lesion.centroid_mm) for crop in self.crops]
        )

    @cached_property
    def crop_views(self) -> tuple[View, ...]:
        return tuple(crop.view for crop in self.crops)

    @cached_property
    def lesion_views(self) -> LesionViews:
        return LesionViews(
            self.lesion.centroid_mm, float(self.pixel_sizes_mm[0]), self.crops[0].resolution
        )

    @cached_property
    def training_crops(self) -> tuple[Crop, ...]:
        """The crops that a network must serve: for a rotating view, those around the patient."""
        if (rotating_view := self.imager.rotating_view) is None:
            return self.crops
        detectors = map(rotating_view.create_view, range(0, 360, _TRAINING_ANGLE_STEP_DEG))
        return tuple(map(Crop.from_whole_view, map(self.lesion_views.create_view, detectors)))

    def get_reference_view(self, view: View) -> View:
        """Return the view whose precomputed DRRs serve `view`: a crop's own, or a nearby one."""
        if view in self.crop_views and not self.imager.is_rotating:
            return view
        return self.lesion_views.get_reference(view)

    def to_patient_geometry(self) -> PatientGeometry:
        return {
            "imager": self.imager.to_json(),
            "crops": [list(crop.box) for crop in self.crops],
            "centre_mm": self.lesion.centroid_mm.tolist(),
            "gtv_ml": self.lesion.mask.volume_ml,
        }


def _validate_parallel_view(imager: Imager, lesion: Lesion) -> None:
    view, *others = imager.views
    if others or not view.is_parallel or abs(view.get_ray_direction(lesion.centroid_mm)[1]) < 0.999:
        raise InputError(
            "The paper's network needs its parallel coronal view. Set `ImagerChoice.imager` to "
            f"{TRAJVIVIT.imager_preset}."
        )


def _validate_geometry(geometry: PatientGeometry, lesion: Lesion, imager: Imager) -> None:
    distance_mm = np.linalg.norm(lesion.centroid_mm - geometry["centre_mm"])
    if distance_mm > 0.2 or abs(lesion.mask.volume_ml / geometry["gtv_ml"] - 1) > 0.05:
        raise InputError(
            f"This checkpoint was trained for another GTV, of {geometry['gtv_ml']:.1f} mL and "
            f"{distance_mm:.1f} mm away. {_CHECKPOINT_REMEDY}"
        )
    trained_imager = Imager.from_json(geometry["imager"])
    if trained_imager.is_rotating and imager.is_rotating:
        return
    trained_views = trained_imager.views
    probes_mm = lesion.centroid_mm + 50 * np.vstack([np.eye(3), -np.eye(3)])
    is_same_kind = trained_imager.is_rotating == imager.is_rotating
    if (
        not is_same_kind
        or len(trained_views) != len(imager.views)
        or any(
            old.size != new.size
            or np.abs(old.project(probes_mm) - new.project(probes_mm)).max() > 0.5
            for old, new in zip(trained_views, imager.views, strict=True)
        )
    ):
        names = ", ".join(view.name for view in trained_views)
        raise InputError(
            f"This checkpoint was trained for another imager geometry ({names}). {_CHECKPOINT_REMEDY}"
        )
