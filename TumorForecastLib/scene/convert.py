"""Conversion between LPS volumes and Slicer's RAS nodes."""

import numpy as np
import slicer
import slicer.util
import vtk
from vtk.util import numpy_support

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import AIR_HU, Array, Grid, Volume, compute_bounds_mm
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.io import images
from TumorForecastLib.scene.nodes import Node


def build_ijk_to_ras(origin_mm: Array, axes_mm: Array) -> vtk.vtkMatrix4x4:
    """Build the matrix from the LPS `origin_mm` (3,) and the LPS i, j, k steps in columns (3, 3)."""
    matrix = np.eye(4)
    matrix[:3] = convert_lps_ras([*axes_mm.T, origin_mm]).T
    return slicer.util.vtkMatrixFromArray(matrix)


def to_image_data(array: Array, image: vtk.vtkImageData | None = None) -> vtk.vtkImageData:
    """Copy `array` (k, j, i) or (k, j, i, components) into `image`, or into a new image."""
    image = vtk.vtkImageData() if image is None else image
    image.SetDimensions(*array.shape[2::-1])
    values = array.reshape(-1, *array.shape[3:])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(values, deep=True))
    return image


def set_image_data(node: Node, image: vtk.vtkImageData, grid: Grid) -> None:
    """Give the volume node `node` the voxels of `image`, without a copy, on the LPS `grid`."""
    node.SetIJKToRASMatrix(build_ijk_to_ras(grid.origin_mm, np.diag(grid.spacing_mm)))
    node.SetAndObserveImageData(image)


def get_volume_view(node: Node) -> Volume:
    """Return the voxels that `set_image_data` gave to `node`, without a copy."""
    size = np.array(node.GetImageData().GetDimensions())
    grid = Grid(convert_lps_ras(node.GetOrigin()), np.array(node.GetSpacing()), size)
    return Volume(slicer.util.arrayFromVolume(node), grid)


def set_displacement_field(node: Node, field: Volume) -> Node:
    """Set the MidP-to-phase `field` (LPS mm) as the ToParent transform of `node`, and return it."""
    displacements = to_image_data(convert_lps_ras(field.array))
    displacements.SetOrigin(*convert_lps_ras(field.grid.origin_mm))
    displacements.SetSpacing(*field.grid.spacing_mm)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetGridDirectionMatrix(build_ijk_to_ras(np.zeros(3), np.eye(3)))
    transform.SetDisplacementGridData(displacements)
    transform.SetInterpolationModeToLinear()
    node.SetAndObserveTransformToParent(transform)
    return node


def extract_volume(node: Node) -> Volume:
    """Return the image of a volume node in world coordinates, with any linear parent transform."""
    if node is None or node.GetImageData() is None:
        raise InputError("A phase in the scene has no image data. Load it again.")
    ijk_to_ras = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(ijk_to_ras)
    return _to_world_volume(slicer.util.arrayFromVolume(node), ijk_to_ras, node, AIR_HU)


def extract_mask(segmentation: Node, segment_id: str) -> Volume:
    """Return a segment as a binary mask in world coordinates, cropped to its extent."""
    labelmap = slicer.vtkOrientedImageData()
    segmentation.CreateBinaryLabelmapRepresentation()
    exists = segmentation.GetBinaryLabelmapRepresentation(segment_id, labelmap)
    if not exists or labelmap.IsEmpty() or labelmap.GetScalarRange()[1] == 0:
        raise InputError(f"The GTV's segment '{segment_id}' is empty. Contour the tumour in it.")
    scalars = numpy_support.vtk_to_numpy(labelmap.GetPointData().GetScalars())
    array = scalars.reshape(labelmap.GetDimensions()[::-1])
    ijk_to_ras = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(ijk_to_ras)
    # One voxel of zero padding keeps a single-slice segment three-dimensional.
    origin_ras = ijk_to_ras.MultiplyDoublePoint([*np.subtract(labelmap.GetExtent()[::2], 1), 1])
    for axis in range(3):
        ijk_to_ras.SetElement(axis, 3, origin_ras[axis])
    return _to_world_volume(np.pad((array > 0).astype(np.uint8), 1), ijk_to_ras, segmentation, 0)


def _to_world_volume(
    array: Array, ijk_to_ras: vtk.vtkMatrix4x4, node: Node, fill_value: float
) -> Volume:
    ras_to_world = vtk.vtkMatrix4x4()
    parent = node.GetParentTransformNode()
    if parent is not None:
        if not parent.IsTransformToWorldLinear():
            raise InputError(
                f"'{node.GetName()}' lies under a deformable transform. Harden or remove it first."
            )
        parent.GetMatrixTransformToWorld(ras_to_world)
    to_array = slicer.util.arrayFromVTKMatrix
    ijk_to_world = to_array(ras_to_world) @ to_array(ijk_to_ras)
    ijk_to_lps = convert_lps_ras(ijk_to_world[:3].T).T
    return images.reorient_array(array, ijk_to_lps[:, 3], ijk_to_lps[:, :3], fill_value)


def add_segment(
    segmentation: Node, mask: Volume, name: str, colour: tuple[float, float, float]
) -> None:
    """Add `mask` as a segment, with the mask's grid as the reference geometry."""
    labelmap = slicer.vtkOrientedImageData()
    labelmap.SetDimensions(*mask.grid.size.tolist())
    labelmap.SetImageToWorldMatrix(
        build_ijk_to_ras(mask.grid.origin_mm, np.diag(mask.grid.spacing_mm))
    )
    converter = slicer.vtkSegmentationConverter
    segmentation.GetSegmentation().SetConversionParameter(
        converter.GetReferenceImageGeometryParameterName(),
        converter.SerializeImageGeometry(labelmap),
    )
    # Store only the bounding box, because each read of a segment copies its whole extent.
    cropped = mask.crop(*compute_bounds_mm(mask.array, mask.grid))
    first_index = np.round(mask.grid.to_index(cropped.grid.origin_mm)).astype(int)
    last_index = first_index + cropped.grid.size - 1
    to_image_data(cropped.array, labelmap)
    labelmap.SetExtent(*np.column_stack([first_index, last_index]).ravel().tolist())
    segmentation.AddSegmentFromBinaryLabelmapRepresentation(labelmap, name, colour)
