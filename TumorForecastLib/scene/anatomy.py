"""Nodes for the phases, the GTV and the motion model."""

from collections.abc import Sequence

import numpy as np
import slicer
import slicer.util

from TumorForecastLib.core import colours
from TumorForecastLib.io import images
from TumorForecastLib.scene import convert, shapes, views
from TumorForecastLib.scene.nodes import Node, NodeRegistry, get_lesion_role
from TumorForecastLib.scene.runner import SceneUpdate
from TumorForecastLib.scene.volume_loading import load_image_data
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory

_LUNG_WINDOW_HU = (-1000, 300)
_PLAYBACK_PERIOD_S = 4.0


def add_ct_volume(nodes: NodeRegistry, role: str, name: str) -> Node:
    """Add an empty volume node with a lung window."""
    node = nodes.add_node(role, "vtkMRMLScalarVolumeNode", name)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.GetDisplayNode().SetWindowLevelMinMax(*_LUNG_WINDOW_HU)
    return node


def add_segmentation(nodes: NodeRegistry, role: str, name: str) -> Node:
    """Add an empty segmentation node that is shown only in the CT views."""
    node = nodes.add_node(role, "vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    display_node = node.GetDisplayNode()
    display_node.SetOpacity2DFill(0.15)
    display_node.SetOpacity3D(0.35)
    display_node.SetSliceIntersectionThickness(2)
    for view in views.get_ct_views():
        display_node.AddViewNodeID(view.GetID())
    return node


def _add_phase_sequence(
    nodes: NodeRegistry, case: CaseDirectory, step: str, name: str, empty_node: Node
) -> Sequence[Node]:
    """Add a sequence, and return its empty data nodes. Adding filled ones would copy their data."""
    sequence = nodes.add_node(f"{step}/sequence", "vtkMRMLSequenceNode", name)
    sequence.SetIndexName("phase")
    sequence.SetIndexUnit("%")
    data_nodes = []
    for phase in case.read_phases():
        empty_node.SetName(f"{name} {phase.label}")
        data_nodes.append(sequence.SetDataNodeAtValue(empty_node, f"{phase.percent:g}"))
    return data_nodes


def _add_browser(nodes: NodeRegistry, step: str, proxy: Node) -> None:
    sequence = nodes[f"{step}/sequence"]
    name = sequence.GetName()
    browser = nodes.add_node(f"{step}/browser", "vtkMRMLSequenceBrowserNode", f"{name} browser")
    browser.SetPlaybackRateFps(sequence.GetNumberOfDataNodes() / _PLAYBACK_PERIOD_S)
    # Defer the modified event, on which the Sequences logic would create its own proxy.
    with slicer.util.NodeModify(browser):
        slicer.modules.sequences.logic().AddSynchronizedNode(sequence, proxy, browser)
        browser.SetOverwriteProxyName(sequence, False)
        browser.SetSelectedItemNumber(0)


def add_phases(nodes: NodeRegistry, case: CaseDirectory) -> SceneUpdate:
    """Add the 4DCT as a volume sequence."""
    data_nodes = _add_phase_sequence(
        nodes, case, "phases", "4DCT", slicer.vtkMRMLScalarVolumeNode()
    )
    for index, data_node in enumerate(data_nodes):
        image, grid = yield from load_image_data(case, "phases", results.get_phase_file_name(index))
        convert.set_image_data(data_node, image, grid)
    proxy = add_ct_volume(nodes, "phases/volume", "4DCT phase")
    yield
    _add_browser(nodes, "phases", proxy)


def add_registration(nodes: NodeRegistry, case: CaseDirectory) -> SceneUpdate:
    """Add the MidP, and its displacement fields as a transform sequence."""
    image, grid = yield from load_image_data(case, "registration", results.MIDP)
    convert.set_image_data(add_ct_volume(nodes, "registration/midp", "MidP"), image, grid)
    # A saved sequence loads as plain transform nodes, and drops a proxy of any other class.
    data_nodes = _add_phase_sequence(
        nodes, case, "registration", "Motion fields", slicer.vtkMRMLTransformNode()
    )
    for index, data_node in enumerate(data_nodes):
        yield
        field = images.read_volume(case / results.get_field_file_name(index))
        convert.set_displacement_field(data_node, field)
    proxy = nodes.add_node("registration/transform", "vtkMRMLTransformNode", "MidP to phase")
    _add_browser(nodes, "registration", proxy)


def add_trajectories(nodes: NodeRegistry, case: CaseDirectory) -> SceneUpdate:
    """Add each lesion's GTV on the MidP, and its trajectory as a closed polyline."""
    gtv = add_segmentation(nodes, "trajectory/gtv", "GTV on the MidP")
    lesions = case.split_by_lesion()
    for index, (name, lesion) in enumerate(lesions.items()):
        if not lesion.is_done("trajectory"):
            continue
        mask = results.read_step_volume(lesion, "trajectory", results.GTV)
        yield
        convert.add_segment(gtv, mask, name, colours.to_rgb(colours.GTV))
        trajectory_mm = results.read_trajectory_mm(lesion)
        shape = shapes.Shape(
            nodes,
            get_lesion_role("trajectory/loop", index),
            f"Trajectory, {name}" if len(lesions) > 1 else "Trajectory",
            shapes.create_polyline(len(trajectory_mm) + 1),
            colours.PATH,
            views.get_ct_views(),
        )
        shape.set_points(np.vstack([trajectory_mm, trajectory_mm[:1]]))
        yield
    # Slicer's default smoothing visibly shrinks a tumour of a few voxels.
    rule = slicer.vtkBinaryLabelmapToClosedSurfaceConversionRule
    gtv.GetSegmentation().SetConversionParameter(rule.GetSmoothingFactorParameterName(), "0.2")
    gtv.CreateClosedSurfaceRepresentation()
    gtv.GetDisplayNode().SetVisibility2DFill(False)
    gtv.GetDisplayNode().SetPreferredDisplayRepresentationName2D("Closed surface")
