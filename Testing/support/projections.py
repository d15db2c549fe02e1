"""Frames from a projector and a detector model that share no code with the product's."""

import numpy as np
from scipy import ndimage

IEC_FROM_LPS = {
    "HFS": lambda x, y, z: (x, z, -y),
    "HFP": lambda x, y, z: (-x, z, y),
    "FFS": lambda x, y, z: (-x, -z, -y),
    "FFP": lambda x, y, z: (x, -z, y),
}


def project_ct(ct, geometry, isocentre_mm, position="HFS", deform=None, step_mm=4.0):
    """Return the line integrals (rows, columns) of `ct`, by the formulas of IEC 61217.

    `deform` maps LPS points (3, ...) of the day to the CT's.
    """
    columns, rows = geometry.detector_size
    u = (np.arange(columns) - (columns - 1) / 2) * geometry.pixel_spacing_mm[0]
    v = ((rows - 1) / 2 - np.arange(rows)) * geometry.pixel_spacing_mm[1]
    u, v = np.meshgrid(u + geometry.detector_offset_mm[0], v + geometry.detector_offset_mm[1])
    heights_mm = np.arange(-280, 280, step_mm)[:, None, None]
    scale = (geometry.sad_mm - heights_mm) / geometry.sid_mm
    angle = np.radians(geometry.source_angle_deg)
    x = u * scale * np.cos(angle) + heights_mm * np.sin(angle)
    z = -u * scale * np.sin(angle) + heights_mm * np.cos(angle)
    to_lps = np.array(IEC_FROM_LPS[position](*np.eye(3))).T
    points_mm = np.tensordot(to_lps, [x, v * scale, z], 1) + np.reshape(isocentre_mm, (3, 1, 1, 1))
    if deform is not None:
        points_mm = deform(points_mm)
    index = np.moveaxis(ct.grid.to_index(np.moveaxis(points_mm, 0, -1)), -1, 0)[::-1]
    index[0] = index[0].clip(0, len(ct.array) - 1)
    hu = ndimage.map_coordinates(ct.array, index, np.float32, order=1, cval=-1000)
    obliquity = np.sqrt(1 + (u**2 + v**2) / geometry.sid_mm**2)
    return 2e-5 * step_mm * obliquity * (hu + 1000).clip(0).sum(0)


def expose_detector(line_integrals, geometry, rng, photons_per_mm2=500, scatter=1.0, field_mm=None):
    """Return counts with beam hardening, a bow-tie filter, blades, scatter and noise.

    `field_mm` is the side of a square field on the detector, about the central ray.
    """
    rows, columns = line_integrals.shape
    pixel_mm = geometry.pixel_spacing_mm[0]
    u = (np.arange(columns) - (columns - 1) / 2) * pixel_mm + geometry.detector_offset_mm[0]
    v = (np.arange(rows) - (rows - 1) / 2)[:, None] * pixel_mm
    attenuation = line_integrals + 2.2 * np.tanh((u / 170) ** 2)
    primary = np.exp(-attenuation / (1 + 0.03 * attenuation))
    is_open = np.maximum(np.abs(u), np.abs(v)) < (field_mm or np.inf) / 2
    level = np.median(primary[is_open])
    primary *= np.where(is_open, 1, 0.002)
    counts = primary + scatter * ndimage.gaussian_filter(
        np.minimum(primary, 3 * level), 60 / pixel_mm
    )
    return rng.poisson(counts / level * photons_per_mm2 * pixel_mm**2).astype(float) + 1
