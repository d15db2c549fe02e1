"""Conversion of a 4DCT argument to paths that a worker process can read."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io import images
from TumorForecastLib.scene import convert

ScanSource = Any
"""A directory, a list of files, a volume sequence node, or one or more volume nodes."""


def resolve_source_paths(source: ScanSource, export_directory: Path) -> list[str]:
    """Return absolute paths for `source`. Volume nodes replace the files in `export_directory`."""
    if hasattr(source, "GetNumberOfDataNodes"):
        volumes = [source.GetNthDataNode(index) for index in range(source.GetNumberOfDataNodes())]
        names = [f"phase{index}" for index in range(len(volumes))]
    else:
        volumes = (
            list(source)
            if isinstance(source, Iterable) and not isinstance(source, str)
            else [source]
        )
        if volumes and all(isinstance(item, str | Path) for item in volumes):
            return [str(Path(item).absolute()) for item in volumes]
        names = [re.sub(r"[^\w%.,= -]", "_", node.GetName()).lstrip(".") for node in volumes]
    if not volumes or not all(node.IsA("vtkMRMLScalarVolumeNode") for node in volumes):
        raise InputError("Choose the 4DCT first: a folder, files, or scalar volumes in the scene.")
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Several volumes are named '{duplicates[0]}'. Give each its own name.")
    shutil.rmtree(export_directory, ignore_errors=True)
    for name, node in zip(names, volumes, strict=True):
        images.write_volume(convert.extract_volume(node), export_directory / f"{name}.nrrd")
    return [str(export_directory)]
