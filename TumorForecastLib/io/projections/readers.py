"""Selection of the reader for a file or directory."""

from dataclasses import replace
from pathlib import Path

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.projections import his, itk, openigtlink, tiff, xim
from TumorForecastLib.io.projections.dicom import reader as dicom_reader
from TumorForecastLib.io.projections.stack import FrameStack, StackReader

_READERS: tuple[StackReader, ...] = (tiff, itk, xim, his, openigtlink, dicom_reader)


def open_stack(path: Path) -> FrameStack:
    """Open one view's file or directory with the reader of its format."""
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    for reader in _READERS:
        if reader.can_read(path):
            stack = reader.open_stack(path)
            return replace(stack, format_name=stack.format_name or reader.FORMAT_NAME)
    format_names = ", ".join(reader.FORMAT_NAME for reader in _READERS)
    raise InputError(f"{path.name} is not a stack of frames. Expected one of: {format_names}.")
