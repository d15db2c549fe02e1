"""The image filters against scipy's."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from TumorForecastLib.imaging.filters import apply_gaussian_blur


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    ("shape", "sigma_px"), [((64, 64), 0.6), ((9, 31), 2.4), ((30, 5), 3.7), ((6, 6), 12.1)]
)
def test_blur_is_a_normalised_convolution(convert, shape, sigma_px):
    images = np.random.default_rng(0).standard_normal((2, 3, *shape), np.float32)
    total, weight = (
        ndimage.gaussian_filter(values, sigma_px, mode="constant", axes=(2, 3))
        for values in (images, np.ones_like(images))
    )
    np.testing.assert_allclose(
        apply_gaussian_blur(convert(images), sigma_px), total / weight, atol=1e-3
    )
