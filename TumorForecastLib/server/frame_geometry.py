"""The view of an arriving frame, by the rules that apply to a file's headers."""

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.limits import MAX_DETECTOR_PIXELS
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry import reported
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.view import View
from TumorForecastLib.io.frame_messages import FrameMessage
from TumorForecastLib.io.openigtlink import MessageError
from TumorForecastLib.io.projections import stack_geometry
from TumorForecastLib.io.projections.stack import FrameStack

_SUBJECT = "the frame"


def resolve_view(message: FrameMessage, imager: Imager, view_index: int) -> tuple[View, Array]:
    """Return the view of `message` with its pixels in that view, or raise `MessageError`."""
    try:
        return _resolve_view(message, imager, view_index)
    except InputError as error:
        text = str(error).removesuffix(".")
        raise MessageError(text[0].lower() + text[1:]) from error


def _resolve_view(message: FrameMessage, imager: Imager, view_index: int) -> tuple[View, Array]:
    view = imager.views[view_index]
    geometry = message.metadata.to_reported_geometry()
    pixels = message.pixels
    size = (pixels.shape[1], pixels.shape[0])
    is_physical = imager.is_rotating or bool(imager.geometries)
    may_differ = is_physical and geometry.pixel_spacing_mm and max(size) <= MAX_DETECTOR_PIXELS
    if size != tuple(view.size) and not may_differ:
        raise MessageError(
            f"it is {size[0]} x {size[1]} pixels, but view {view.name!r} is "
            f"{view.size[0]} x {view.size[1]}"
        )
    if geometry == reported.ReportedGeometry() and not imager.is_rotating:
        return view, pixels
    reported.validate_plausible_geometry(_SUBJECT, geometry)
    if (rotating_view := imager.rotating_view) is not None:
        if geometry.source_angle_deg is None:
            raise MessageError(
                "the view rotates, but the metadata (header version 2) have no source_angle_deg"
            )
        cone_beam = reported.resolve_geometry(geometry, rotating_view.geometry, size)
        setup = reported.resolve_setup(geometry, rotating_view)
        return cone_beam.create_view(view.name, setup), pixels
    stack = FrameStack(1, size, lambda index: message.pixels, geometries=(geometry,))
    binding = stack_geometry.list_binding_geometries(stack, imager)
    reported.validate_reported_geometries([_SUBJECT], [binding], [view])
    if imager.geometries:
        pixels = stack_geometry.resample_to_view(pixels, geometry, imager.geometries[view_index])
    return view, pixels
