"""Polylines and surfaces whose points are updated for each frame."""

from collections.abc import Sequence

import numpy as np
import vtk
from scipy import ndimage
from vtk.util import numpy_support

from TumorForecastLib.core import colours
from TumorForecastLib.core.volume import Array, Grid, Volume, compute_bounds_mm
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.scene import convert
from TumorForecastLib.scene.nodes import Node, NodeRegistry


def get_points(mesh: vtk.vtkPolyData) -> Array:
    """Return a copy of the points of `mesh`, (n, 3)."""
    return numpy_support.vtk_to_numpy(mesh.GetPoints().GetData()).astype(float)


def create_polyline(point_count: int, is_dashed: bool = False) -> vtk.vtkPolyData:
    """Create a polyline with all points at the origin."""
    cells = vtk.vtkCellArray()
    for start in range(0, point_count - 1, 2 if is_dashed else 1):
        cells.InsertNextCell(2, (start, start + 1))
    mesh = vtk.vtkPolyData()
    mesh.SetPoints(vtk.vtkPoints())
    mesh.GetPoints().SetData(numpy_support.numpy_to_vtk(np.zeros((point_count, 3)), deep=True))
    mesh.SetLines(cells)
    return mesh


def create_quadrilateral() -> vtk.vtkPolyData:
    """Create one filled polygon with its four corners at the origin."""
    mesh = create_polyline(4)
    mesh.SetLines(None)
    mesh.SetPolys(vtk.vtkCellArray())
    mesh.GetPolys().InsertNextCell(4, (0, 1, 2, 3))
    return mesh


def create_spheres(sphere_count: int, resolution: int = 10) -> vtk.vtkPolyData:
    """Create unit spheres at the origin, whose points are stored sphere by sphere."""
    sphere = vtk.vtkSphereSource()
    sphere.SetRadius(1)
    sphere.SetThetaResolution(resolution)
    sphere.SetPhiResolution(resolution)
    append_filter = vtk.vtkAppendPolyData()
    for _ in range(sphere_count):
        append_filter.AddInputConnection(sphere.GetOutputPort())
    append_filter.Update()
    return append_filter.GetOutput()


def create_surface(mask: Volume, is_centred: bool = True) -> vtk.vtkPolyData:
    """Create a smooth surface of `mask` in LPS mm, by default with its centroid at the origin."""
    cropped = mask.crop(*compute_bounds_mm(mask.array, mask.grid))
    zoom = np.maximum(np.round(cropped.grid.spacing_mm / 1.5), 1).astype(int)
    spacing_mm = cropped.grid.spacing_mm / zoom
    upsampled = np.kron(np.pad(cropped.array, 2), np.ones(zoom[::-1], np.float32))
    smoothed = ndimage.gaussian_filter(upsampled, np.maximum(0.5 * zoom[::-1], 0.8))
    origin_mm = -np.argwhere(upsampled).mean(0)[::-1] * spacing_mm
    if not is_centred:
        origin_mm += cropped.get_points_mm().mean(0)
    volume_preserving_level = float(np.sort(smoothed, None)[-int(upsampled.sum())])
    grid = Grid(origin_mm, spacing_mm, np.array(smoothed.shape[::-1]))
    return create_isosurface(Volume(smoothed, grid), volume_preserving_level)


def create_isosurface(volume: Volume, level: float) -> vtk.vtkPolyData:
    """Create the surface in LPS mm on which `volume` has the value `level`."""
    image = convert.to_image_data(volume.array)
    image.SetSpacing(*volume.grid.spacing_mm)
    image.SetOrigin(*volume.grid.origin_mm)
    contour_filter = vtk.vtkFlyingEdges3D()
    contour_filter.SetInputData(image)
    contour_filter.ComputeScalarsOff()
    contour_filter.SetValue(0, level)
    contour_filter.Update()
    mesh = contour_filter.GetOutput()
    # `Shape.set_points` converts only the points to RAS.
    normals = numpy_support.vtk_to_numpy(mesh.GetPointData().GetNormals())
    normals[:] = convert_lps_ras(normals)
    return mesh


def create_silhouette(mesh: vtk.vtkPolyData, direction: Array) -> vtk.vtkPolyData:
    """Create the outline of `mesh` as seen along `direction` (3,)."""
    silhouette_filter = vtk.vtkPolyDataSilhouette()
    silhouette_filter.SetInputData(mesh)
    silhouette_filter.SetCamera(vtk.vtkCamera())
    silhouette_filter.SetDirectionToSpecifiedVector()
    silhouette_filter.SetVector(*direction)
    silhouette_filter.SetEnableFeatureAngle(0)
    clean_filter = vtk.vtkCleanPolyData()
    clean_filter.SetInputConnection(silhouette_filter.GetOutputPort())
    clean_filter.Update()
    return clean_filter.GetOutput()


class Shape:
    """A model node that shows a copy of `mesh` in `views`. `template_mm` has the initial points.

    Slice views show the intersection of a shape with `opacity` below 1, and project any other.
    """

    def __init__(
        self,
        nodes: NodeRegistry,
        role: str,
        name: str,
        mesh: vtk.vtkPolyData,
        colour: str,
        views: Sequence[Node],
        line_width: int = 2,
        opacity: float = 1.0,
    ) -> None:
        self._mesh = vtk.vtkPolyData()
        self.set_mesh(mesh)
        node = nodes.add_node(role, "vtkMRMLModelNode", name)
        node.SetAndObservePolyData(self._mesh)
        node.SetSelectable(False)
        node.CreateDefaultDisplayNodes()
        display_node = node.GetDisplayNode()
        display_node.SetColor(*colours.to_rgb(colour))
        display_node.SetLineWidth(line_width)
        display_node.SetSliceIntersectionThickness(line_width)
        display_node.SetVisibility2D(True)
        display_node.SetOpacity(opacity)
        display_node.SetAmbient(0.6 * (opacity < 1))
        if opacity == 1:
            display_node.SetSliceDisplayModeToProjection()
            display_node.SetLighting(False)
        for view in views:
            display_node.AddViewNodeID(view.GetID())
        self.display_node = display_node

    def set_mesh(self, mesh: vtk.vtkPolyData) -> None:
        """Replace the mesh and `template_mm`. Call `set_points` afterwards."""
        self.template_mm = get_points(mesh)
        self._mesh.DeepCopy(mesh)

    def set_points(self, points_mm: Array | None) -> None:
        """Move the points to the LPS `points_mm` (..., 3). None or any NaN hides the shape."""
        if points_mm is None or not np.isfinite(points_mm).all():
            self.display_node.SetVisibility(False)
            return
        points = self._mesh.GetPoints()
        numpy_support.vtk_to_numpy(points.GetData())[:] = convert_lps_ras(points_mm.reshape(-1, 3))
        points.Modified()
        self._mesh.Modified()
        self.display_node.SetVisibility(True)
