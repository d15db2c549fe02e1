"""Atomic file writes and file fingerprints."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from fastcrc import crc32


def encode_json_value(value: object) -> object:
    """Convert a numpy value or a path for `json.dumps`."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def compute_checksum(value: object) -> str:
    """Return the CRC-32 of `value` as JSON, in hexadecimal."""
    return f"{zlib.crc32(json.dumps(value, default=str).encode()):08x}"


def compute_fingerprint(path: Path) -> list[int]:
    """Return the file's size in bytes and its CRC-32."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = crc32.iso_hdlc(block, checksum)  # zlib's CRC, five times as fast
    return [path.stat().st_size, checksum]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block completes."""
    temporary_path = path.with_name(f".{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, data: object) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.write(json.dumps(data, indent=1, allow_nan=False) + "\n")
        file.flush()
        os.fsync(file.fileno())
