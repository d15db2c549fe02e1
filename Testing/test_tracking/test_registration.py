"""The registration against finite differences and the exact projector."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from TumorForecastLib.core.volume import Volume
from TumorForecastLib.geometry.expansion import compute_voxel_centres_mm
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging import layers
from TumorForecastLib.imaging.crop import create_lesion_crop
from TumorForecastLib.imaging.exact import ExactProjector, StaticProjector
from TumorForecastLib.imaging.filters import apply_gaussian_blur
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.simulation import phantom
from TumorForecastLib.simulation.virtual_patient import VirtualPatient
from TumorForecastLib.tracking.registration import FrameRegistration
from TumorForecastLib.tracking.residuals import extract_obstructions


@pytest.fixture(scope="module")
def view(true_lesion):
    return create_lesion_crop(true_lesion, create_preset_imager("ap", (0, 0, 0), 30).views[0]).view


@pytest.fixture(scope="module")
def registration(true_model, true_lesion, view):
    return FrameRegistration(true_model, true_lesion, view)


def test_jacobian_matches_finite_differences(registration):
    projector = registration.projector
    count = layers.PARAMETER_COUNT
    mean = registration.process.stationary.mean[None, :count].astype(np.float32)
    sd = np.sqrt(registration.process.stationary.covariance.diagonal()[:count])
    steps = np.diag(0.05 * sd).astype(np.float32)
    upper, lower = (projector.render(mean + sign * steps).line_integrals for sign in (1, -1))
    expected = (upper - lower) / (2 * steps.diagonal()[:, None, None])
    frames = projector.render(mean)
    jacobian = np.empty((1, count, 64 * 64), np.float32)
    projector.write_jacobian(mean, frames, frames.layer_sums, jacobian)
    expected, actual = (
        apply_gaussian_blur(item.reshape(-1, 64, 64), 1.0)[:, 4:-4, 4:-4].reshape(count, -1)
        for item in (expected, jacobian)
    )
    relative_errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert relative_errors.max() < 0.3


def test_rigid_shift_of_the_ct_is_recovered(registration, true_model, true_lesion, view):
    shifts_mm = np.random.default_rng(0).normal(0, 3, (6, 3))
    frames = (
        StaticProjector(true_model.midp, view, true_model.device).project_shifted(shifts_mm).numpy()
    )
    projector = registration.projector
    expected_mm = (
        view.project(true_lesion.centroid_mm + shifts_mm) - projector.origin_px
    ) * projector.pixel_mm
    priors = [registration.process.stationary] * len(frames)
    fits = registration.register(
        0.8 * frames + 3,
        np.ones_like(frames),
        priors,
        [priors[0].condition_on_position(item) for item in expected_mm + 1.5],
        False,
        view,
    )
    assert np.array([fit.position_mm for fit in fits]) == pytest.approx(expected_mm, abs=0.15)


@pytest.mark.parametrize("fade_mm", [15, 40, 100])
def test_shift_against_the_bones_is_recovered_for_any_extent(
    registration, true_model, true_lesion, view, fade_mm
):
    shift_mm = np.array([[3.0, 1, -5]])
    variation = replace(
        AnatomicalVariations.create_identity(1), shift_mm=shift_mm, fade_mm=np.array([fade_mm])
    )
    frames = ExactProjector(true_model, true_lesion, view)(
        DeformationStates(np.zeros((1, 10)), variation)
    ).numpy()
    projector = registration.projector
    expected_mm = (
        view.project(true_lesion.centroid_mm + shift_mm) - projector.origin_px
    ) * projector.pixel_mm
    start = registration.process.stationary.condition_on_position(expected_mm[0] - 1.5)
    (fit,) = registration.register(
        frames,
        np.ones_like(frames),
        [registration.process.stationary],
        [start],
        False,
        view,
    )
    assert fit.position_mm == pytest.approx(expected_mm[0], abs=0.25)


def test_lesion_that_reaches_the_chest_wall_is_tracked_at_its_centroid():
    chest = phantom.create_thorax()
    x_mm, y_mm, z_mm = np.moveaxis(compute_voxel_centres_mm(chest.grid) - (-72, 22, -18), -1, 0)
    is_body = x_mm**2 + y_mm**2 + z_mm**2 < 16**2
    is_tail = (x_mm**2 + z_mm**2 < 7**2) & (y_mm > 0) & (y_mm < 52)
    midp = Volume(np.where(is_body | is_tail, np.int16(30), chest.array), chest.grid)
    gtv = Volume((is_body | is_tail).astype(np.uint8), chest.grid)
    patient = VirtualPatient(midp, gtv, phantom.AnalyticMotion())
    model, lesion = patient.create_model(torch.device("cpu"))
    view = create_lesion_crop(lesion, create_preset_imager("ap", lesion.centroid_mm).views[0]).view
    states = DeformationStates(np.eye(10)[[0, 5]], AnatomicalVariations.create_identity(2))
    frames = ExactProjector(model, lesion, view)(states).numpy()
    registration = FrameRegistration(model, lesion, view)
    projector = registration.projector
    expected_px = view.project(compute_lesion_positions_mm(model, lesion, states))
    expected_mm = (expected_px - projector.origin_px) * projector.pixel_mm
    prior = registration.process.stationary
    starts = [prior.condition_on_position(item) for item in expected_mm]
    fits = registration.register(frames, np.ones_like(frames), [prior] * 2, starts, False, view)
    assert np.array([fit.position_mm for fit in fits]) == pytest.approx(expected_mm, abs=0.15)


def test_step_edge_is_extracted_and_noise_is_not():
    noise = 0.02 * np.random.default_rng(0).standard_normal((1, 64, 64), np.float32)
    step = np.float32(0.5) * (np.arange(64) > 40)
    obstructions, *_ = extract_obstructions(noise + step, np.zeros_like(noise), np.ones_like(noise))
    assert (obstructions - step).std() < 0.02
