"""Slicer's slice, 3D and plot view nodes."""

from collections.abc import Sequence

import numpy as np
import slicer

from TumorForecastLib.core import colours
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.scene import layouts
from TumorForecastLib.scene.nodes import Node, get_or_create_singleton


def get_ct_views() -> list[Node]:
    """Return the axial, coronal and sagittal slice nodes, and the 3D view node."""
    views = []
    for tag, orientation in layouts.CT_SLICE_ORIENTATIONS.items():
        node, is_new = get_or_create_singleton("vtkMRMLSliceNode", tag)
        if is_new:
            node.SetOrientation(orientation)
        views.append(node)
    return [*views, get_or_create_singleton("vtkMRMLViewNode", layouts.THREE_D_VIEW_TAG)[0]]


def get_frame_view(index: int) -> Node:
    """Return the slice node that shows the X-ray frames of the imager's view `index`."""
    node, _ = get_or_create_singleton("vtkMRMLSliceNode", layouts.get_frame_view_tag(index))
    node.SetLayoutLabel(f"X{index + 1}")
    node.SetLayoutColor(*colours.to_rgb(colours.PATH))
    # A separate view group keeps this slice still when the CT slices jump.
    node.SetViewGroup(layouts.BASE_LAYOUT_ID + index)
    return node


def get_room_view() -> Node:
    """Return the 3D view node that shows a rotating imager around the patient."""
    node, _ = get_or_create_singleton("vtkMRMLViewNode", layouts.ROOM_VIEW_TAG)
    node.SetLayoutLabel("Room")
    return node


def get_plot_view() -> Node:
    return get_or_create_singleton("vtkMRMLPlotViewNode", layouts.PLOT_VIEW_TAG)[0]


def show_forecast_layout(view_count: int, is_rotating: bool = False) -> None:
    """Switch to the layout for `view_count` X-ray views, creating its view nodes first."""
    for index in range(view_count):
        get_frame_view(index)
    get_plot_view()
    if is_rotating:
        get_room_view()
    layouts.activate_layout(view_count, is_rotating)


def show_volume(volume: Node, slice_views: Sequence[Node]) -> None:
    """Set the background of `slice_views` to `volume`, which may be None."""
    for view in slice_views:
        tag = view.GetSingletonTag()
        composite, _ = get_or_create_singleton("vtkMRMLSliceCompositeNode", tag)
        composite.SetBackgroundVolumeID(volume.GetID() if volume else None)
        composite.SetDoPropagateVolumeSelection(tag in layouts.CT_SLICE_ORIENTATIONS)


def set_field_of_view(view: Node, height_mm: float) -> None:
    column_count, row_count, _ = view.GetDimensions()
    view.SetFieldOfView(height_mm * column_count / row_count, height_mm, view.GetFieldOfView()[2])


def centre_ct_views(point_mm: Array, height_mm: float) -> None:
    """Centre the CT slice views and the 3D view on the LPS `point_mm`, showing `height_mm`."""
    *slice_views, three_d_view = get_ct_views()
    point_ras = convert_lps_ras(point_mm)
    for view in slice_views:
        view.SetXYZOrigin(0, 0, 0)
        view.JumpSliceByCentering(*point_ras)
        set_field_of_view(view, height_mm)
    aim_camera(three_d_view, point_mm, height_mm * np.array([-1.0, -0.45, 0.2]), np.eye(3)[2])


def aim_camera(view: Node, point_mm: Array, offset_mm: Array, up_direction: Array) -> None:
    """Make the 3D `view` look at `point_mm` from `point_mm + offset_mm`. All are in LPS."""
    view.SetBoxVisible(False)
    view.SetAxisLabelsVisible(False)
    view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
    view.SetBackgroundColor(0.05, 0.06, 0.09)
    view.SetBackgroundColor2(0.16, 0.19, 0.26)
    camera = slicer.modules.cameras.logic().GetViewActiveCameraNode(view)
    if camera is not None:
        camera.SetFocalPoint(*convert_lps_ras(point_mm))
        camera.SetPosition(*convert_lps_ras(point_mm + offset_mm))
        camera.SetViewUp(*convert_lps_ras(up_direction))
        camera.ResetClippingRange()
