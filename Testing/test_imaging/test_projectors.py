from dataclasses import replace

import numpy as np
import pytest
import torch

from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging.crop import create_lesion_crop
from TumorForecastLib.imaging.detector import Detector
from TumorForecastLib.imaging.exact import ExactProjector, StaticProjector
from TumorForecastLib.imaging.slabs import SlabProjector
from TumorForecastLib.imaging.visibility import check_scan_coverage, isolate_lesion
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.simulation import phantom
from TumorForecastLib.simulation.variation import sample_treatment_variations


def create_water_sphere(centre_mm, radius_mm):
    grid = Grid.from_bounds((-50,) * 3, (50,) * 3, 1)
    distance = np.linalg.norm(Volume(np.ones(grid.shape), grid).get_points_mm() - centre_mm, axis=1)
    return Volume(
        (1000 * (radius_mm + 0.5 - distance).clip(0, 1) - 1000)
        .astype(np.int16)
        .reshape(grid.shape),
        grid,
    )


def project_ct(ct, view):
    return (
        StaticProjector(ct, view, torch.device("cpu")).project_shifted(np.zeros((1, 3)))[0].numpy()
    )


def compute_centroid_px(image):
    return (np.indices(image.shape)[::-1] * image).sum((1, 2)) / image.sum()


def compute_relative_rms(actual, expected):
    return float(
        np.sqrt(np.mean(np.square(np.asarray(actual - expected)))) / np.ptp(np.asarray(expected))
    )


@pytest.mark.parametrize(
    ("angle_deg", "right_mm", "from_source_mm"),
    [(0, 30, 1020), (90, 20, 970), (180, -30, 980), (270, -20, 1030)],
)
def test_off_axis_sphere_projects_to_expected_pixel(angle_deg, right_mm, from_source_mm):
    image = project_ct(
        create_water_sphere((30, 20, 10), 4),
        create_preset_imager("ap", (0, 0, 0), angle_deg).views[0],
    )
    expected = np.array([right_mm, -10]) * 1500 / from_source_mm / 1.552 + (127.5, 95.5)
    assert compute_centroid_px(image) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("preset", ["ap", "paper"])
def test_sphere_line_integrals_match_chord_lengths(preset):
    view = create_preset_imager(preset, (0, 0, 0), 33).views[0]
    rows, columns = np.indices(view.size[::-1])
    radius = np.hypot(columns - (view.size[0] - 1) / 2, rows - (view.size[1] - 1) / 2)
    distance_mm = (
        1.5 * radius if preset == "paper" else 1000 * np.sin(np.arctan(1.552 * radius / 1500))
    )
    chords_mm = 2 * np.sqrt(np.maximum(40**2 - distance_mm**2, 0))
    error = np.abs(project_ct(create_water_sphere((0, 0, 0), 40), view) - 0.02 * chords_mm)
    assert error[np.abs(distance_mm - 40) > 3].max() < 0.01 * 0.02 * 80


@pytest.mark.parametrize("angle_deg", [0, 55])
def test_static_projector_matches_nanodrr(true_model, true_lesion, angle_deg):
    reference = pytest.importorskip("support.reference_projector", reason="nanodrr needs torch 2.5")
    view = create_lesion_crop(
        true_lesion, create_preset_imager("kv", (-50, 0, 0), angle_deg).views[0]
    ).view
    expected = reference.create_nanodrr_projector(true_model.midp, view)(1000).numpy()
    assert compute_relative_rms(project_ct(true_model.midp, view), expected) < 0.005


def test_exact_projector_matches_projection_of_deformed_ct(true_model, true_lesion):
    view = create_lesion_crop(
        true_lesion, create_preset_imager("ap", true_lesion.centroid_mm).views[0]
    ).view
    frame = ExactProjector(true_model, true_lesion, view)(
        DeformationStates(np.eye(10)[[5]], AnatomicalVariations.create_identity(1))
    )[0].numpy()
    deformed_ct = phantom.AnalyticMotion().deform_volume(true_model.midp, 0.5, true_model.midp.grid)
    assert (
        compute_relative_rms(frame, project_ct(deformed_ct, view))
        < 0.01
        < compute_relative_rms(frame, project_ct(true_model.midp, view))
    )


@pytest.mark.parametrize("angle_deg", [0, 90])
def test_slab_and_exact_projectors_match_each_other_and_labels(true_model, true_lesion, angle_deg):
    rng = np.random.default_rng(0)
    view = create_lesion_crop(
        true_lesion, create_preset_imager("ap", true_lesion.centroid_mm, angle_deg).views[0]
    ).view
    states = DeformationStates(1.3 * np.eye(10), sample_treatment_variations(rng, 10))
    assert (
        compute_relative_rms(
            SlabProjector(true_model, true_lesion, view)(states),
            ExactProjector(true_model, true_lesion, view)(states),
        )
        < 0.02
    )

    isolated_ct = isolate_lesion(true_lesion)
    isolated_model = replace(true_model, midp=isolated_ct)
    labels_px = view.project(compute_lesion_positions_mm(true_model, true_lesion, states))
    for projector in (ExactProjector, SlabProjector):
        centroids_px = np.array(
            [
                compute_centroid_px(frame.numpy())
                for frame in projector(isolated_model, true_lesion, view)(states)
            ]
        )
        assert np.abs(centroids_px - labels_px).mean() < 0.1


def test_detector_noise_matches_photon_statistics():
    ones = np.ones(1)
    zeros = np.zeros(1)
    detector = Detector(100 * ones, zeros, ones, zeros, zeros, np.zeros((1, 4)))
    assert float(
        detector(torch.ones(4, 64, 64), 2, np.random.default_rng(0)).std()
    ) == pytest.approx(1 / 20, rel=0.03)


def test_truncated_scan_gives_coverage_notes(true_model, true_lesion):
    view = create_preset_imager("ap", true_lesion.centroid_mm, 90).views[0]
    assert check_scan_coverage(true_model, true_lesion, view) == []
    bounds_mm = (-170, -125, -30), (140, 125, 130)
    truncated_model = replace(true_model, midp=true_model.midp.crop(*bounds_mm))
    field_of_view_note, scan_length_note = check_scan_coverage(truncated_model, true_lesion, view)
    assert "cuts through the body" in field_of_view_note and "scan ends" in scan_length_note
