"""Reading a case's large volumes block by block, between which the GUI can process its events."""

import zlib
from collections.abc import Generator

import numpy as np
import vtk
from vtk.util import numpy_support

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Grid
from TumorForecastLib.io import images
from TumorForecastLib.io.nrrd_header import read_nrrd_header
from TumorForecastLib.storage.case_directory import CaseDirectory

_BLOCK_BYTES = 1 << 22
_VTK_TYPES = {b"short": vtk.VTK_SHORT, b"float": vtk.VTK_FLOAT}


def load_image_data(
    case: CaseDirectory, step: str, name: str
) -> Generator[None, None, tuple[vtk.vtkImageData, Grid]]:
    """Read the uncompressed NRRD `name` that `step` wrote, and verify its CRC-32."""
    path = case / name
    reader = images.read_header(path)
    grid = Grid(*map(np.array, (reader.GetOrigin(), reader.GetSpacing(), reader.GetSize())))
    header = read_nrrd_header(path)
    image = vtk.vtkImageData()
    image.SetDimensions(*grid.size.tolist())
    image.AllocateScalars(_VTK_TYPES[header.get_field(b"type")], 1)
    buffer = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).view(np.uint8).data
    with path.open("rb") as file:
        checksum = zlib.crc32(file.read(header.data_offset))
        for start in range(0, len(buffer), _BLOCK_BYTES):
            block = buffer[start : start + _BLOCK_BYTES]
            file.readinto(block)
            checksum = zlib.crc32(block, checksum)
            yield
    if checksum != case.require_record(step, verify=False).files[name][1]:
        raise InputError(f"{path} was changed or damaged. Run its step again.")
    return image, grid
