"""A GTV from a NRRD, NIfTI or MHA file: a mask, a label map or a Slicer segmentation."""

import math
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array, Grid, Volume
from TumorForecastLib.io import images
from TumorForecastLib.io.contours.lesions import compute_max_speck_ml, format_volume_and_position
from TumorForecastLib.io.contours.names import (
    MAX_LISTED_COUNT,
    disambiguate_names,
    match_names,
    strip_number,
)
from TumorForecastLib.io.contours.slice_gaps import (
    find_interpolable_gaps,
    format_interpolation_note,
    is_same_lesion,
)


@dataclass(frozen=True, eq=False)
class Mask:
    """A non-empty binary mask on its file's own grid, cropped to its bounding box."""

    image: sitk.Image
    notes: tuple[str, ...] = ()
    name: str = ""
    """The segment's name, if the file states one."""

    @property
    def volume_ml(self) -> float:
        voxel_count = np.count_nonzero(sitk.GetArrayViewFromImage(self.image))
        return int(voxel_count) * math.prod(self.image.GetSpacing()) / 1000

    def get_points_mm(self) -> Array:
        """Return the centres of the mask's voxels in LPS, (n, 3)."""
        axes_mm = np.reshape(self.image.GetDirection(), (3, 3)) * self.image.GetSpacing()
        indices = np.argwhere(sitk.GetArrayViewFromImage(self.image))[:, ::-1]
        return np.array(self.image.GetOrigin()) + indices @ axes_mm.T

    def compute_outside_fraction(self, grid: Grid) -> float:
        """Return the fraction of the voxels whose centres are outside `grid`."""
        indices = grid.to_index(self.get_points_mm())
        return float(np.any((indices < -0.5) | (indices > grid.size - 0.5), axis=1).mean())

    def rasterise(self, grid: Grid) -> Volume:
        """Return the uint8 mask on `grid`, by linear interpolation and a threshold of 0.5."""
        coverage = images.resample_image(sitk.Cast(self.image, sitk.sitkFloat32), grid, 0)
        return Volume((coverage.array >= 0.5).astype(np.uint8), grid)


@dataclass(frozen=True, eq=False)
class _Segment:
    name: str
    layer: Array
    """The voxels of the layer that holds the segment, (z, y, x)."""
    label_value: float | None
    """None selects the values above half of the layer's maximum."""

    def compute_mask(self) -> Array:
        if self.label_value is None:
            return self.layer > self.layer.max() / 2
        return self.layer == self.label_value


def require_mask_size(size_bytes: int, path: Path) -> None:
    """Raise InputError if the decoded `size_bytes` of the mask at `path` exceeds the limit."""
    if size_bytes > limits.MAX_MASK_BYTES:
        raise InputError(
            f"The mask {path.name} holds {size_bytes / 1e9:.1f} GB of voxels, and the limit is "
            f"{limits.MAX_MASK_BYTES / 1e9:g} GB. Crop it, or save it on the CT's grid."
        )


def read_mask(path: Path, name: str | None) -> Mask:
    """Read the segment or label value `name` of `path`, or its only one if `name` is None."""
    _validate_header(path)
    image = images.read_image(path)
    volume = image[:, :, :, 0] if image.GetDimension() == 4 else image
    array = sitk.GetArrayViewFromImage(volume)
    layers = np.nan_to_num(array) if array.dtype.kind == "f" else array
    layers = layers.reshape(*array.shape[:3], -1)
    slicer_segments = _list_slicer_segments(image, layers, path)
    segments = slicer_segments or _list_label_values(layers, path)
    if not segments:
        raise InputError(f"The mask {path.name} is empty. Contour the tumour and save it again.")
    indices = match_names(name, [segment.name for segment in segments], "segment")
    segment = _select_segment([segments[index] for index in indices], volume, path)
    is_inside = segment.compute_mask()
    if not is_inside.any():
        raise InputError(f"The segment '{segment.name}' is empty. Contour the tumour in it.")
    mask = _interpolate_empty_slices(_crop_mask(is_inside, volume))
    return replace(mask, name=segment.name if slicer_segments else "")


def _validate_header(path: Path) -> None:
    header = images.read_header(path)
    size = header.GetSize()
    if len(size) < 3 or size[3:] not in ((), (1,)):
        raise InputError(
            f"{path.name} is a {len(size)}D image of size {' x '.join(map(str, size))}. "
            "Expected the 3D mask of one phase."
        )
    pixel_type = sitk.GetPixelIDValueAsString(header.GetPixelID())
    bit_count = re.search(r"(\d+)-bit", pixel_type)
    if bit_count is None or "complex" in pixel_type:
        raise InputError(
            f"The pixel type of {path.name} is {pixel_type}. Expected a mask of integers or real "
            "numbers."
        )
    value_count = math.prod(size) * header.GetNumberOfComponents()
    require_mask_size(value_count * int(bit_count[1]) // 8, path)


def _list_slicer_segments(image: sitk.Image, layers: Array, path: Path) -> list[_Segment]:
    """List the segments in a .seg.nrrd header. Before Slicer 4.11, segment N was all of layer N."""
    metadata = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    indices = sorted(
        int(match[1]) for key in metadata if (match := re.fullmatch(r"Segment(\d+)_Name", key))
    )
    names = disambiguate_names([(metadata[f"Segment{index}_Name"], index + 1) for index in indices])
    segments = []
    for index, name in zip(indices, names, strict=True):
        layer = metadata.get(f"Segment{index}_Layer", str(index) if layers.shape[3] > 1 else "0")
        label_value = metadata.get(f"Segment{index}_LabelValue")
        if not (layer.isdecimal() and int(layer) < layers.shape[3]):
            raise InputError(
                f"Segment{index}_Layer of {path.name} is '{layer}'. Expected an integer from 0 to "
                f"{layers.shape[3] - 1}. Save the segmentation again."
            )
        is_shared = layers.shape[3] < len(indices)
        if not (label_value.isdecimal() if label_value else not is_shared):
            raise InputError(
                f"Segment{index}_LabelValue of {path.name} is '{label_value or ''}'. Expected an "
                "integer. Save the segmentation again."
            )
        segments.append(
            _Segment(name, layers[..., int(layer)], int(label_value) if label_value else None)
        )
    return segments


def _list_label_values(layers: Array, path: Path) -> list[_Segment]:
    """List one segment for each non-zero integer, or one in all if values are fractional."""
    layer = layers[..., 0]
    if any(np.any(layers[..., index] != layer) for index in range(1, layers.shape[3])):
        raise InputError(
            f"{path.name} has {layers.shape[3]} different components per voxel and no segment "
            "names. Expected a mask with one component, or a .seg.nrrd."
        )
    if layer.min() < 0:
        raise InputError(
            f"{path.name} has negative values, down to {layer.min():g}: it is an image, not a mask."
        )
    values = np.unique(layer[layer != 0])
    if np.any(values != values.round()):
        return [_Segment("mask", layer, None)]
    return [_Segment(f"{value:g}", layer, float(value)) for value in values]


def _select_segment(candidates: list[_Segment], reference: sitk.Image, path: Path) -> _Segment:
    if len({strip_number(segment.name) for segment in candidates}) == 1:
        candidates = [item for item in candidates if item.compute_mask().any()] or candidates[:1]
    if len(candidates) == 1:
        return candidates[0]
    descriptions = [_format_segment(item, reference) for item in candidates[:MAX_LISTED_COUNT]]
    raise InputError(
        f"{path.name} has {len(candidates)} segments that match: {', '.join(descriptions)}. "
        "Give one of these names as `Gtv.name`."
    )


def _format_segment(segment: _Segment, reference: sitk.Image) -> str:
    """Return the quoted name, with the volume and position if the name is a duplicate."""
    if (
        segment.name == strip_number(segment.name)
        or not (is_inside := segment.compute_mask()).any()
    ):
        return f"'{segment.name}'"
    mask = Mask(_crop_mask(is_inside, reference))
    details = format_volume_and_position(mask.volume_ml, mask.get_points_mm().mean(0))
    return f"'{segment.name}' ({details})"


def _crop_mask(is_inside: Array, reference: sitk.Image) -> sitk.Image:
    """Return `is_inside` (z, y, x) in the geometry of `reference`, with a margin of one voxel."""
    (bounds,) = ndimage.find_objects(is_inside.view(np.uint8))
    slices = tuple(slice(max(axis.start - 1, 0), axis.stop + 1) for axis in bounds)
    image = sitk.GetImageFromArray(is_inside[slices].astype(np.uint8))
    image.SetOrigin(reference.TransformIndexToPhysicalPoint([axis.start for axis in slices[::-1]]))
    image.SetSpacing(reference.GetSpacing())
    image.SetDirection(reference.GetDirection())
    return image


def _interpolate_empty_slices(image: sitk.Image) -> Mask:
    """Fill the axial slices that were skipped in contouring, by interpolating signed distances."""
    axis = int(np.abs(image.GetDirection()[6:]).argmax())
    spacing_mm = image.GetSpacing()[axis]
    voxel_ml = math.prod(image.GetSpacing()) / 1000
    array = sitk.GetArrayFromImage(image)
    planes = np.moveaxis(array, 2 - axis, 0).view(bool)
    contoured = np.flatnonzero(planes.any((1, 2)))
    is_interpolable = find_interpolable_gaps(np.diff(contoured) * spacing_mm, spacing_mm)
    max_gap_mm = 0.0
    for (lower, upper), may_fill in zip(pairwise(contoured), is_interpolable, strict=True):
        if not may_fill or upper - lower == 1:
            continue
        smaller_ml = min(planes[lower].sum(), planes[upper].sum()) * voxel_ml
        has_speck = smaller_ml <= compute_max_speck_ml(voxel_ml)
        if is_same_lesion(planes[lower], planes[upper], has_speck):
            distances = [_compute_signed_distances(planes[index]) for index in (lower, upper)]
            for index in range(lower + 1, upper):
                planes[index] = (upper - index) * distances[0] + (index - lower) * distances[1] > 0
            max_gap_mm = max(max_gap_mm, (upper - lower) * spacing_mm)
    filled = sitk.GetImageFromArray(array)
    filled.CopyInformation(image)
    return Mask(filled, (format_interpolation_note(max_gap_mm),) if max_gap_mm else ())


def _compute_signed_distances(plane: Array) -> Array:
    """Return each pixel's distance to the boundary in pixels, positive inside."""
    padded = np.pad(plane, 1)
    distances = ndimage.distance_transform_edt(padded) - ndimage.distance_transform_edt(~padded)
    return distances[1:-1, 1:-1]
