"""The volume node that shows one view's X-ray frames."""

import numpy as np
import slicer.util

from TumorForecastLib.core.frame import Frame, to_line_integrals
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.geometry.view import View
from TumorForecastLib.scene import convert, views
from TumorForecastLib.scene.nodes import Node, NodeRegistry

CLOSE_UP_SIZE_MM = 110.0
"""The size of the region around the GTV that sets the grey window and the smallest zoom."""
_MAX_WINDOW_SAMPLE_COUNT = 20_000


class FrameVolume:
    """A one-slice volume in `slice_view`, normal to the beam, through `centre_mm`, at true scale.

    The volume, the slice and the grey window follow the geometry of each frame.
    """

    def __init__(
        self, nodes: NodeRegistry, role: str, name: str, slice_view: Node, centre_mm: Array
    ) -> None:
        self._slice_view = slice_view
        self._centre_mm = centre_mm
        self._view: View | None = None
        self._node = nodes.add_node(role, "vtkMRMLScalarVolumeNode", f"X-ray frame, {name}")
        self._node.SetAndObserveImageData(convert.to_image_data(np.zeros((1, 1, 1), np.float32)))
        self._node.CreateDefaultDisplayNodes()
        self._node.GetDisplayNode().SetAutoWindowLevel(False)
        views.show_volume(self._node, [slice_view])

    def set_frame(self, frame: Frame) -> None:
        pixels = to_line_integrals(frame.pixels, frame.intensity_type)
        with slicer.util.NodeModify(self._node):
            convert.to_image_data(pixels[None], self._node.GetImageData()).Modified()
            if not is_same_view(frame.view, self._view):
                self._view = frame.view
                self._set_geometry(frame.view)
                self._set_window(pixels, frame.view)

    def _set_geometry(self, view: View) -> None:
        corners_mm = view.unproject([[0, 0], [1, 0], [0, 1]], self._centre_mm @ view.axis)
        column_step_mm, row_step_mm = corners_mm[1:] - corners_mm[0]
        normal = np.cross(column_step_mm, row_step_mm)
        normal /= np.linalg.norm(normal)
        axes_mm = np.column_stack([column_step_mm, row_step_mm, normal])
        self._node.SetIJKToRASMatrix(convert.build_ijk_to_ras(corners_mm[0], axes_mm))

        right = column_step_mm / np.linalg.norm(column_step_mm)
        slice_to_ras = np.eye(4)
        slice_to_ras[:3] = convert_lps_ras(
            [right, np.cross(right, normal), -normal, self._centre_mm]
        ).T
        self._slice_view.GetSliceToRAS().DeepCopy(slicer.util.vtkMatrixFromArray(slice_to_ras))
        self._slice_view.UpdateMatrices()

    def _set_window(self, pixels: Array, view: View) -> None:
        centre_px = np.clip(view.project(self._centre_mm), 0, np.subtract(view.size, 1))
        radius_px = CLOSE_UP_SIZE_MM / 2 / view.get_pixel_mm(self._centre_mm)
        left, top = np.clip(centre_px - radius_px, 0, None).astype(int)
        right, bottom = (centre_px + radius_px).astype(int)
        values = pixels[top : bottom + 1, left : right + 1].ravel()
        values = values[:: values.size // _MAX_WINDOW_SAMPLE_COUNT + 1]
        values = values[np.isfinite(values)]
        low, high = np.percentile(values, [0.5, 99.5]) if values.size else (0, 0)
        if high > low:
            padding = 0.1 * (high - low)
            self._node.GetDisplayNode().SetWindowLevelMinMax(low - padding, high + padding)
        else:
            self._view = None  # A blank frame leaves the window to the next one.


def is_same_view(view: View, other: View | None) -> bool:
    return (
        other is not None and view.size == other.size and np.array_equal(view.matrix, other.matrix)
    )
