"""The editable GTV segmentation."""

import zlib

import numpy as np

from TumorForecastLib.core import colours
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.phases import find_phase
from TumorForecastLib.core.settings import MIDP
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.scene import anatomy, convert
from TumorForecastLib.scene.nodes import Node, NodeRegistry
from TumorForecastLib.scene.runner import SceneUpdate
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import ContourSummary

_SEGMENTATION_ROLE = "contour/segmentation"
_IMAGE_ROLE = "contour/image"


class ContourDraft:
    """A segmentation on a static copy of one image, because a sequence's proxy node changes."""

    def __init__(self, nodes: NodeRegistry) -> None:
        self._nodes = nodes

    @property
    def segmentation(self) -> Node:
        return self._nodes[_SEGMENTATION_ROLE]

    @property
    def segment_id(self) -> str:
        return str(self.segmentation.GetSegmentation().GetNthSegmentID(0))

    @property
    def image(self) -> Node:
        return self._nodes[_IMAGE_ROLE]

    @property
    def phase(self) -> str | None:
        """The phase label of `image`, or "midp"."""
        return self._nodes.get_parameter("contour_phase") if self.image else None

    @property
    def is_edited(self) -> bool:
        """Whether the segment is non-empty and differs from the case's contour."""
        checksum = _compute_checksum(self.extract_mask())
        return checksum is not None and checksum != self._nodes.get_parameter("contour_applied")

    @property
    def is_new_lesion(self) -> bool:
        """Whether the draft is of a lesion that the case does not have yet."""
        return bool(self._nodes.get_parameter("contour_is_new"))

    @is_new_lesion.setter
    def is_new_lesion(self, value: bool) -> None:
        self._nodes.set_parameter("contour_is_new", value or None)

    def start_new_lesion(self) -> None:
        self.discard()
        self.is_new_lesion = True

    def select_phase(self, case: CaseDirectory, phase: str | float) -> None:
        """Set `image` to `phase` (a percentage, a label or "midp"), and create the segmentation."""
        if str(phase).lower() == MIDP:
            label = MIDP
            source = self._nodes["registration/midp"]
            if source is None:
                raise InputError(
                    "There is no MidP to contour on yet. Build the motion model first."
                )
        else:
            phases = case.read_phases()
            index = find_phase(phases, phase)
            label = phases[index].label
            source = self._nodes["phases/sequence"].GetNthDataNode(index)
        image = self.image or anatomy.add_ct_volume(self._nodes, _IMAGE_ROLE, "")
        image.SetName(f"Contouring on {'the MidP' if label == MIDP else label}")
        image.CopyOrientation(source)
        image.SetAndObserveImageData(source.GetImageData())
        self._nodes.set_parameter("contour_phase", label)
        if self.segmentation is None:
            segmentation = anatomy.add_segmentation(self._nodes, _SEGMENTATION_ROLE, "GTV")
            segmentation.SetReferenceImageGeometryParameterFromVolumeNode(image)
            segmentation.GetSegmentation().AddEmptySegment(
                "GTV", "GTV", colours.to_rgb(colours.GTV)
            )

    def load_contour(self, case: CaseDirectory) -> SceneUpdate:
        """Replace the draft with the contour of `case`."""
        phase_index = case.read_summary("contour", ContourSummary)["phase"]
        mask = results.read_step_volume(case, "contour", results.CONTOUR)
        yield
        self.discard(replacement=mask)
        segmentation = anatomy.add_segmentation(self._nodes, _SEGMENTATION_ROLE, "GTV")
        convert.add_segment(segmentation, mask, "GTV", colours.to_rgb(colours.GTV))
        if phase_index is not None:
            self.select_phase(case, case.read_phases()[phase_index].label)
        elif self._nodes["registration/midp"] is not None:
            self.select_phase(case, MIDP)
        self._nodes.set_parameter("contour_applied", _compute_checksum(self.extract_mask()))

    def extract_mask(self) -> Volume | None:
        """Return the segment as a mask, or None if it is absent or empty."""
        segmentation = self.segmentation
        if segmentation is None or not segmentation.GetSegmentation().GetNumberOfSegments():
            return None
        try:
            return convert.extract_mask(segmentation, self.segment_id)
        except InputError:
            return None

    def discard(self, replacement: Volume | None = None) -> None:
        """Remove the draft. Edits that differ from `replacement` stay in the scene, hidden."""
        if self.is_edited and _compute_checksum(self.extract_mask()) != _compute_checksum(
            replacement
        ):
            node = self._nodes.release_node(_SEGMENTATION_ROLE)
            node.SetName("GTV, edited but not used")
            node.GetDisplayNode().SetVisibility(False)
        self._nodes.set_parameter("contour_applied", None)
        self.is_new_lesion = False
        self._nodes.remove_nodes("contour")


def _compute_checksum(mask: Volume | None) -> int | None:
    """Return a CRC-32 of the voxel positions at 0.1 mm, which is independent of the extent."""
    if mask is None:
        return None
    # The offset moves positions off rounding ties, and adding 0.0 turns -0.0 into 0.0.
    return zlib.crc32((np.round(mask.get_points_mm() + 1e-3, 1) + 0.0).tobytes())
