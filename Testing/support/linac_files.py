"""Writers of the files that a linac and a planning system save."""

import struct

import numpy as np
from pydicom import uid

from support import dicom
from support.dicom import create_item

XIM_UNDEFINED = 3.4028234663852886e38


def compress_xim_pixels(pixels):
    """Return the table of size codes and the buffer of differences."""
    width = pixels.shape[1]
    flat = pixels.ravel().astype(np.int64)
    differences = flat[width + 1 :] - flat[width:-1] - flat[1:-width] + flat[: -width - 1]
    codes = (np.abs(differences + 0.5) > 128).astype(np.uint8) + (np.abs(differences + 0.5) > 32768)
    padded = np.append(codes, np.zeros(-len(codes) % 4, np.uint8)).reshape(-1, 4)
    table = (padded << np.arange(0, 8, 2, dtype=np.uint8)).sum(1, dtype=np.uint8)
    all_bytes = differences.astype("<i4").view(np.uint8).reshape(-1, 4)
    stream = all_bytes[np.arange(4) < (1 << codes)[:, None]]
    return table.tobytes(), flat[: width + 1].astype("<i4").tobytes() + stream.tobytes()


def write_xim(path, pixels, geometry, time_s=0.0, is_compressed=True, **properties):
    """Write integer `pixels` with a `ConeBeamGeometry`. An array of size 0 gives an empty frame."""
    height, width = pixels.shape
    parts = [struct.pack("<8s6i", b"\0VMS.XI", 0, width, height, 20, 4, is_compressed)]
    if is_compressed and pixels.size:
        for block in compress_xim_pixels(pixels):
            parts += [struct.pack("<i", len(block)), block]
        parts.append(struct.pack("<i", 4 * pixels.size))
    else:
        parts += [struct.pack("<i", 4 * pixels.size), pixels.astype("<i4").tobytes()]
    parts.append(struct.pack("<3i", 2, 0, 0))  # a histogram of two bins
    seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
    values = {
        "StartTime": 1_571_743_398 + seconds,
        "StartTimeRemainder": nanoseconds,
        "KVCollimatorShape": "Half Fan V1",
        "KVSourceRtn": float((180 - geometry.source_angle_deg) % 360),
        "GantryRtn": float((90 - geometry.source_angle_deg) % 360),
        "KVSourceVrt": geometry.sad_mm / 10,
        "KVDetectorVrt": (geometry.sad_mm - geometry.sid_mm) / 10,
        "KVDetectorLat": geometry.detector_offset_mm[0] / 10,
        "KVDetectorLng": geometry.detector_offset_mm[1] / 10,
        "KVDetectorRtn": XIM_UNDEFINED,
        "PixelWidth": geometry.pixel_spacing_mm[0] / 10,
        "PixelHeight": geometry.pixel_spacing_mm[1] / 10,
        "CouchLat": 100.0,
        "CouchLng": 100.0,
        "CouchVrt": 110.0,
        "CouchRtn": 180.0,
        "MVBeamOn": 0,
    } | properties
    parts.append(struct.pack("<i", len(values)))
    for name, value in values.items():
        parts.append(struct.pack("<i", len(name)) + name.encode())
        if isinstance(value, str):
            parts.append(struct.pack("<2i", 2, len(value)) + value.encode())
        else:
            parts.append(
                struct.pack("<ii", 0, value)
                if isinstance(value, int)
                else struct.pack("<id", 1, value)
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(parts))
    return path


def write_xim_scan(directory, frames, geometries, times_s, **options):
    """Write a scan directory, with an air scan. `frames` may be a generator."""
    for index, (pixels, geometry, time_s) in enumerate(
        zip(frames, geometries, times_s, strict=True)
    ):
        path = directory / f"Acquisitions/783958020/Proj_{index:05d}.xim"
        write_xim(path, pixels, geometry, time_s, **options)
    air = np.full(geometry.detector_size[::-1], 60_000)
    write_xim(
        directory / "Calibrations/AIR-Half-Bowtie-125KV/Current/FilterBowtie.xim", air, geometry
    )
    (directory / "Scan.xml").write_text("<Scan/>")
    return directory


def write_his(path, frames):
    """Write counts (frames, rows, columns) from 1 to 65536."""
    frame_count, rows, columns = frames.shape
    header = struct.pack("<4H2x6H10xH", 0x7000, 68, 100, 0, 32, 1, 1, columns, rows, frame_count, 4)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        header.ljust(100, b"\0") + (65536 - frames.astype(int)).astype("<u2").tobytes()
    )
    return path


def write_his_scan(directory, frames, geometries, times_s, **elements):
    """Write an XVI scan. Each of `elements` has a value for each frame, such as `MVOn`."""
    items = []
    for index, (pixels, geometry, time_s) in enumerate(
        zip(frames, geometries, times_s, strict=True)
    ):
        write_his(directory / f"{index + 1:05d}.1.3.46.423632.his", pixels[None])
        values = {
            "Seq": index + 1,
            "DeltaMs": round(1000 * time_s),
            "GantryAngle": (geometry.source_angle_deg - 90 + 180) % 360 - 180,
            "Exposed": True,
            "MVOn": False,
            "UCentre": -geometry.detector_offset_mm[0],
            "VCentre": geometry.detector_offset_mm[1],
            "Inactive": False,
        } | {tag: column[index] for tag, column in elements.items()}
        items.append("".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items()))
    body = "".join(f"<Frame>{item}</Frame>\n" for item in items)
    (directory / "_Frames.xml").write_text(
        f"<ProjectionSet><Frames>\n{body}</Frames></ProjectionSet>"
    )
    return directory


def write_rtk_geometry(path, geometries):
    """Write `geometries` as they are, so in IEC axes."""
    projections = "".join(
        f"<Projection><GantryAngle>{item.source_angle_deg % 360}</GantryAngle>"
        f"<ProjectionOffsetX>{item.detector_offset_mm[0]}</ProjectionOffsetX>"
        f"<ProjectionOffsetY>{item.detector_offset_mm[1]}</ProjectionOffsetY></Projection>\n"
        for item in geometries
    )
    path.write_text(
        '<?xml version="1.0"?>\n<!DOCTYPE RTKGEOMETRY>\n<RTKThreeDCircularGeometry version="3">\n'
        f"<SourceToIsocenterDistance>{geometries[0].sad_mm}</SourceToIsocenterDistance>\n"
        f"<SourceToDetectorDistance>{geometries[0].sid_mm}</SourceToDetectorDistance>\n"
        f"{projections}</RTKThreeDCircularGeometry>\n"
    )
    return path


def create_beam(
    isocentre_mm, gantry_angles_deg=(181, 0, 179), direction="CW", couch_deg=0, **attributes
):
    """Return an item of BeamSequence. As in a real plan, later control points omit constant values."""
    points = [create_item(GantryAngle=angle_deg) for angle_deg in gantry_angles_deg]
    points[0].IsocenterPosition = [round(float(value), 4) for value in isocentre_mm]
    points[0].GantryRotationDirection = direction
    points[0].PatientSupportAngle = couch_deg
    defaults = {"TreatmentDeliveryType": "TREATMENT", "ReferencedPatientSetupNumber": 1}
    return create_item(
        NumberOfControlPoints=len(points), ControlPointSequence=points, **defaults | attributes
    )


def write_plan(path, beams, patient_position="HFS", **attributes):
    setup = create_item(PatientSetupNumber=1, PatientPosition=patient_position)
    return dicom.write_instance(
        path,
        uid.RTPlanStorage,
        **{"Modality": "RTPLAN", "BeamSequence": beams, "PatientSetupSequence": [setup]}
        | attributes,
    )
