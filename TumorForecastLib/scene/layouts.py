"""The forecast layouts: CT slices, X-ray frames and 3D view, and the plot, in three rows."""

from TumorForecastLib.scene.nodes import Node, get_or_create_singleton

CT_SLICE_ORIENTATIONS = {"Red": "Axial", "Green": "Coronal", "Yellow": "Sagittal"}
"""By singleton tag."""
THREE_D_VIEW_TAG = "1"
ROOM_VIEW_TAG = "TumorForecastRoom"
PLOT_VIEW_TAG = "TumorForecastPlot"
BASE_LAYOUT_ID = 7310
"""The layout for n X-ray views has the ID `BASE_LAYOUT_ID + n`, which saved scenes store."""
ROTATING_LAYOUT_ID = 7320
"""One X-ray view, and the room view."""


def get_frame_view_tag(index: int) -> str:
    return f"TumorForecastFrames{index + 1}"


def get_layout_node() -> Node:
    return get_or_create_singleton("vtkMRMLLayoutNode", "vtkMRMLLayoutNode")[0]


def register_layouts(max_view_count: int) -> None:
    """Register the layouts for 1 to `max_view_count` X-ray views, before a scene uses their IDs."""
    node = get_layout_node()
    descriptions = {
        BASE_LAYOUT_ID + view_count: _build_layout_xml(view_count)
        for view_count in range(1, max_view_count + 1)
    }
    descriptions[ROTATING_LAYOUT_ID] = _build_layout_xml(1, has_room_view=True)
    for layout_id, description in descriptions.items():
        if not node.IsLayoutDescription(layout_id):
            node.AddLayoutDescription(layout_id, description)


def activate_layout(view_count: int, is_rotating: bool) -> None:
    register_layouts(view_count)
    layout_id = ROTATING_LAYOUT_ID if is_rotating else BASE_LAYOUT_ID + view_count
    get_layout_node().SetViewArrangement(layout_id)


def is_forecast_layout_active() -> bool:
    node = get_layout_node()
    return PLOT_VIEW_TAG in node.GetLayoutDescription(node.GetViewArrangement())


def _build_layout_xml(view_count: int, has_room_view: bool = False) -> str:
    top_row = [
        _build_view_xml("vtkMRMLSliceNode", tag, orientation=orientation, viewlabel=tag[0])
        for tag, orientation in CT_SLICE_ORIENTATIONS.items()
    ]
    middle_row = [
        _build_view_xml("vtkMRMLSliceNode", get_frame_view_tag(index), viewlabel=f"X{index + 1}")
        for index in range(view_count)
    ]
    middle_row.append(_build_view_xml("vtkMRMLViewNode", THREE_D_VIEW_TAG, viewlabel="1"))
    if has_room_view:
        middle_row.append(_build_view_xml("vtkMRMLViewNode", ROOM_VIEW_TAG, viewlabel="Room"))
    bottom_row = [_build_view_xml("vtkMRMLPlotViewNode", PLOT_VIEW_TAG, viewlabel="P")]
    items = "".join(
        f'<item splitSize="{height}"><layout type="horizontal">{"".join(row)}</layout></item>'
        for row, height in ((top_row, 340), (middle_row, 420), (bottom_row, 240))
    )
    return f'<layout type="vertical" split="true">{items}</layout>'


def _build_view_xml(class_name: str, tag: str, **properties: str) -> str:
    children = "".join(
        f'<property name="{name}" action="default">{value}</property>'
        for name, value in properties.items()
    )
    return f'<item><view class="{class_name}" singletontag="{tag}">{children}</view></item>'
