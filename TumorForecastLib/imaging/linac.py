"""What a linac adds to a DRR: a bow-tie filter, couch rails, beam hardening and MV scatter."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.sampling import to_tensor

_BOWTIE_HALF_WIDTH_MM = 110.0
_RAIL_HALF_SIZE_MM = np.array([12.0, 20.0])
_RAIL_WALL_MM = 3.0
_RAIL_PER_MM = 0.025
"""A rail is a rectangular carbon tube along the couch, with this attenuation."""
_RAY_COUNT = 3
"""The rays across each pixel, which a rail's thin walls need."""


@dataclass(frozen=True, eq=False)
class LinacEffects:
    """The conditions of one day."""

    bowtie: float
    """The line integral of the filter's thick edge."""
    hardening: float
    """The loss of contrast per unit line integral."""
    rail_centres_mm: Array
    """IEC X and Z of each rail, (2, 2)."""
    mv_scatter: float
    """The ratio of MV scatter to the kV signal, while the treatment beam is on."""

    @staticmethod
    def sample(rng: Generator) -> "LinacEffects":
        x_mm = rng.normal(0, 40) + np.array([-1, 1]) * rng.uniform(60, 220)
        rail_centres_mm = np.column_stack([x_mm, np.full(2, rng.uniform(-230, -170))])
        return LinacEffects(
            rng.uniform(1.5, 2.5), rng.uniform(0.02, 0.05), rail_centres_mm, rng.uniform(0.2, 0.8)
        )

    def attenuate(self, line_integrals: Tensor, rays: "RoomRays") -> Tensor:
        """Return the polychromatic line integrals of frames (..., rows, columns) behind the filter and the rails."""
        bowtie = self.bowtie * (1 - np.exp(-((rays.lateral_mm / _BOWTIE_HALF_WIDTH_MM) ** 2)))
        rails_mm = sum(
            rays.compute_chords_mm(centre_mm, _RAIL_HALF_SIZE_MM)
            - rays.compute_chords_mm(centre_mm, _RAIL_HALF_SIZE_MM - _RAIL_WALL_MM)
            for centre_mm in self.rail_centres_mm
        )
        added = (bowtie + _RAIL_PER_MM * rails_mm).reshape(len(bowtie), -1, _RAY_COUNT).mean(2)
        coarse = to_tensor(added, line_integrals.device)[None, None]
        total = (
            line_integrals
            + functional.interpolate(
                coarse, line_integrals.shape[-2:], mode="bilinear", align_corners=True
            )[0, 0]
        )
        return torch.log1p(self.hardening * total) / self.hardening

    def add_mv_scatter(self, line_integrals: Tensor, rng: Generator) -> Tensor:
        """Add to frames (n, rows, columns) a flat signal, whose pulses leave stripes along rows."""
        counts = (-line_integrals).exp()
        stripes = to_tensor(rng.normal(1, 0.03, (*counts.shape[:2], 1)), counts.device)
        return -(counts + self.mv_scatter * stripes * counts.mean((1, 2), keepdim=True)).log()


@dataclass(frozen=True, eq=False)
class RoomRays:
    """The rays of a view's first and last row, projected on the plane of the gantry's rotation."""

    source_mm: Array
    """IEC X and Z, (2,)."""
    directions: Array
    """Unit vectors, (2 rows, `_RAY_COUNT` x columns, 2)."""

    @staticmethod
    def from_view(view: View, setup: PatientSetup) -> "RoomRays":
        columns = (np.arange(view.size[0] * _RAY_COUNT) + 0.5) / _RAY_COUNT - 0.5
        pixels = np.stack(np.meshgrid(columns, [0, view.size[1] - 1]), -1)
        source_mm = -np.linalg.solve(view.matrix[:, :3], view.matrix[:, 3])
        points_mm = view.unproject(pixels, view.axis @ setup.isocentre_mm)
        to_room = setup.lps_to_iec[[0, 2]]
        directions = (points_mm - source_mm) @ to_room[:, :3].T
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        return RoomRays(to_room @ np.append(source_mm, 1), directions)

    @property
    def lateral_mm(self) -> Array:
        """The distance at which each ray passes the isocentre."""
        return self.directions @ (self.source_mm[::-1] * (1, -1))

    def compute_chords_mm(self, centre_mm: Array, half_size_mm: Array) -> Array:
        """Return the length of each ray inside an axis-aligned rectangle."""
        sides_mm = centre_mm - self.source_mm + np.outer([-1, 1], half_size_mm)
        distances_mm = sides_mm[:, None, None] / (self.directions + 1e-12)
        return (distances_mm.max(0).min(-1) - distances_mm.min(0).max(-1)).clip(0)
