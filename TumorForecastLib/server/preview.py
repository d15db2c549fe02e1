"""A file with the newest frames of a live feed, through which another process displays them."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.geometry.view import View
from TumorForecastLib.io.files import write_atomically
from TumorForecastLib.server.updates import LiveUpdate

MAX_PREVIEW_PIXELS = 512


@dataclass(frozen=True, eq=False)
class LivePreview:
    frames: Sequence[Frame]
    """One for each view."""
    update: LiveUpdate
    """The reply to `frames`."""


def write_preview(preview: LivePreview, path: Path) -> None:
    """Replace `path`, with the frames binned to at most `MAX_PREVIEW_PIXELS` on each side."""
    frames = [_bin_frame(frame) for frame in preview.frames]
    description = {
        "update": preview.update.to_json(),
        "frames": [
            {
                "time_s": frame.time_s,
                "name": frame.view.name,
                "matrix": frame.view.matrix.tolist(),
                "source_angle_deg": frame.view.source_angle_deg,
                "intensity_type": frame.intensity_type,
            }
            for frame in frames
        ],
    }
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        encoded = np.frombuffer(json.dumps(description).encode(), np.uint8)
        np.savez(file, *(frame.pixels for frame in frames), description=encoded)


def read_preview(path: Path) -> LivePreview | None:
    """Return None if `path` is not a preview yet, or is being replaced."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            description = json.loads(archive["description"].tobytes())
            images = [archive[f"arr_{index}"] for index in range(len(description["frames"]))]
    except (OSError, EOFError, KeyError, TypeError, ValueError, BadZipFile):
        return None
    frames = [
        Frame(
            pixels,
            item["time_s"],
            View(
                item["name"], pixels.shape[::-1], np.array(item["matrix"]), item["source_angle_deg"]
            ),
            IntensityType(item["intensity_type"]),
        )
        for pixels, item in zip(images, description["frames"], strict=True)
    ]
    return LivePreview(frames, LiveUpdate.from_json(description["update"]))


def _bin_frame(frame: Frame) -> Frame:
    factor = min(math.ceil(max(frame.view.size) / MAX_PREVIEW_PIXELS), *frame.view.size)
    column_count, row_count = (length // factor for length in frame.view.size)
    box = (0, 0, column_count * factor, row_count * factor)
    total = np.zeros((row_count, column_count), np.float32)
    # Strided sums are several times faster than a mean over two short axes.
    for row, column in np.ndindex(factor, factor):
        total += frame.pixels[row : box[3] : factor, column : box[2] : factor]
    view = frame.view.crop(box, (column_count, row_count))
    return Frame(total / factor**2, frame.time_s, view, frame.intensity_type)
