"""The localizer: a vision transformer that finds the lesion in one frame."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.exact import StaticProjector, render_midp_drr
from TumorForecastLib.imaging.filters import apply_gaussian_blur
from TumorForecastLib.imaging.visibility import isolate_lesion
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.networks.layers import TransformerBlock


def render_reference(model: MotionModel, lesion: Lesion, view: View) -> Tensor:
    """Return the MidP DRR and the projected GTV in `view`, (2, size, size)."""
    as_water = isolate_lesion(lesion)
    gtv = StaticProjector(as_water, view, model.device).project_shifted(np.zeros((1, 3)))[0]
    drr = render_midp_drr(model, view)
    return torch.stack([normalise_local_contrast(drr), 2 * gtv / gtv.max().clamp(min=1e-6)])


WIDTH = 48
_STRIDE = 8


def normalise_local_contrast(frames: Tensor) -> Tensor:
    """High-pass `frames` and scale them to about unit variance, which removes gain and scatter.

    The variance is mostly local, so that the skin edge or the diaphragm does not dominate.
    """
    sigma = frames.shape[-1] / 10
    detail = frames - apply_gaussian_blur(frames, sigma)
    power = detail.square()
    return (
        detail
        * (
            apply_gaussian_blur(power, 2 * sigma) + 0.1 * power.mean((-2, -1), keepdim=True) + 1e-10
        ).rsqrt()
    )


@cache
def _get_token_coordinates(side_length: int, device: torch.device) -> Tensor:
    """Return each token's column and row, from -1 to 1 across the crop."""
    with torch.inference_mode(False):
        axis = (torch.arange(side_length, device=device) + 0.5) * (2 / side_length) - 1
        return torch.cartesian_prod(axis, axis).flip(1)


class _ResidualConv2d(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features).relu_()


class Localizer(nn.Module):
    """Outputs a softmax-weighted mean of its tokens' positions. Submodule names are checkpoint keys."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 4, 2, 1),
            nn.ReLU(inplace=True),
            _ResidualConv2d(32, 32, 3, padding=1),
            nn.Conv2d(32, WIDTH, 4, 2, 1),
        )
        self.place = nn.Sequential(nn.Linear(2, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.blocks = nn.Sequential(
            *[TransformerBlock(WIDTH, 2, is_causal=False) for _ in range(2)]
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 5))

    def forward(self, frames: Tensor, references: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Locate in `frames` (n, size, size), given `references` (n, 2, size, size).

        Returns the position (n, 2) from -1 to 1 across the crop, the log of its expected error in
        the same unit (n), and the logit (n) that the frame shows this tumour at all.
        """
        drr, gtv = references.unbind(1)
        images = torch.stack([normalise_local_contrast(frames), drr, gtv], -1).permute(0, 3, 1, 2)
        tokens = self.stem(images).flatten(2).transpose(1, 2)
        coordinates = _get_token_coordinates(frames.shape[-1] // _STRIDE, frames.device)
        outputs = self.head(self.blocks(tokens + self.place(2 * coordinates)))
        weights = outputs[..., :1].softmax(1)
        position = (weights * (coordinates + 0.1 * outputs[..., 1:3])).sum(1)
        return position, outputs[..., 3].mean(1) - 4, 4 * outputs[..., 4].mean(1) + 2
