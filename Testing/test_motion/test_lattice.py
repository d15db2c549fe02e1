"""The compiled samplers against scipy's interpolation."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator

from TumorForecastLib.motion.lattice import LatticeSampler
from TumorForecastLib.motion.sampling import apply_axis_weights, sample_images, to_tensor


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Without a GPU, "cuda" runs the CUDA branches on CPU tensors."""
    if request.param == "cuda" and not torch.cuda.is_available():
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
        return "cpu"
    return request.param


def sample_with_scipy(volume, index):
    return ndimage.map_coordinates(volume, index[::-1], order=1, mode="nearest")


@pytest.mark.parametrize("seed", range(8))
def test_points_match_scipy(seed, device):
    rng = np.random.default_rng(seed)
    volumes = rng.normal(size=(2, *rng.integers(2, 9, 3)))
    index = rng.uniform(-3, 11, (2, 3, rng.integers(1, 1500)))
    actual = sample_images(to_tensor(volumes, device), to_tensor(index, device)).cpu().numpy()
    expected = np.array(list(map(sample_with_scipy, volumes, index)))
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_lattice_matches_scipy(seed, device):
    rng = np.random.default_rng(seed)
    volume = rng.normal(size=rng.integers(2, 9, 3))
    knot_axes = [np.linspace(0, 1, count) for count in rng.integers(2, 7, 3)]
    sample_axes = [np.sort(rng.uniform(0, 1, count)) for count in rng.integers(3, [12, 40, 700])]
    knots = rng.uniform(-3, 11, (3, *map(len, knot_axes)))
    points = tuple(np.meshgrid(*sample_axes, indexing="ij"))
    index = np.array([RegularGridInterpolator(knot_axes, values)(points) for values in knots])
    expected = sample_with_scipy(volume, index)
    sampler = LatticeSampler(knot_axes, sample_axes, torch.device(device))
    arguments = to_tensor(volume[None], device), to_tensor(knots[None], device)
    planes = sampler.sample_planes(*arguments, slice(1, None))[0].cpu().numpy()
    np.testing.assert_allclose(planes, expected[1:], atol=1e-3)
    np.testing.assert_allclose(sampler.sum_planes(*arguments)[0].cpu(), expected.sum(0), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_axis_weights_match_einsum(dtype, device):
    rng = np.random.default_rng(0)
    values = rng.integers(-1000, 1000, (2, 5, 7, 9)).astype(dtype)
    weights = [rng.normal(size=shape).clip(0) for shape in ((8, 5), (3, 7), (4, 9))]
    actual = apply_axis_weights(
        torch.from_numpy(values).to(device), *(to_tensor(matrix, device) for matrix in weights)
    )
    expected = np.einsum("nzyx,az,by,cx->nabc", values, *weights)
    np.testing.assert_allclose(actual.cpu(), expected, atol=0.01)


def test_one_knot_on_each_axis_samples_one_point(device):
    sampler = LatticeSampler([np.zeros(1)] * 3, [np.zeros(2)] * 3, torch.device(device))
    volume = to_tensor(np.arange(8).reshape(1, 2, 2, 2), device)
    sums = sampler.sum_planes(volume, torch.full((1, 3, 1, 1, 1), 0.5, device=device))
    assert sums.tolist() == [[[7, 7], [7, 7]]]


def test_non_finite_indices_stay_inside_a_single_slice():
    index = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30]).expand(1, 3, 4)
    assert sample_images(torch.full((1, 1, 3, 2), 7.0), index).tolist() == [[7] * 4]
