"""Tracking on obstructed and wrong frames, through `Tracker.update` on whole detector frames."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from patients import create_held_out_patients, sample_regional_variations
from scipy import ndimage

from TumorForecastLib import Training
from TumorForecastLib.core.forecast import CHI2_95, sample_path_at_horizons
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.evaluation.baselines import create_baseline_tracker
from TumorForecastLib.evaluation.metrics import SequenceErrors, project_out_depth
from TumorForecastLib.evaluation.scenarios import create_crop_simulator
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging import occluders
from TumorForecastLib.imaging.layers import compute_pixel_coordinates_mm
from TumorForecastLib.imaging.lesion_layer import LUNG_HU
from TumorForecastLib.io.checkpoints import resolve_checkpoint_path
from TumorForecastLib.networks.checkpoint import Checkpoint
from TumorForecastLib.simulation.sequence import SequenceConditions, SequenceSimulator
from TumorForecastLib.steps.devices import select_device
from TumorForecastLib.steps.trackers import create_tracker
from TumorForecastLib.tracking.context import TrackingContext

CONDITIONS = SequenceConditions("natural", True, True, sample_anatomy=sample_regional_variations)
FRAME_COUNT = 60
FAULT_FRAMES = slice(20, 45)
"""The frames that a wrong input replaces. Obstructions last the whole sequence."""
RECOVERY_FRAME = FAULT_FRAMES.stop + 4
"""The last frame within one second of the fault's end."""


def set_pixels(counts, value, rng):
    counts = counts.copy()
    rows, columns = rng.integers(-8, 9, (2, 3)) + np.array(counts.shape[1:])[:, None] // 2
    counts[:, rows, columns] = value
    return counts


def simulate_day(context, tumour_free_ct, rng, other_counts):
    """Return the counts in the crop's box for each condition, and the truth at each horizon."""
    crop, lesion = context.crops[0], context.lesion
    view = crop.detector.crop(crop.box, crop.box[2:])
    time_s = np.arange(FRAME_COUNT + 6) / 5
    simulator = SequenceSimulator(context.model, lesion, [view], 5)
    states = simulator.sample_states(CONDITIONS, time_s, rng)
    detector = CONDITIONS.sample_detector(rng)
    (ideal,) = simulator.render_batches(0, states[:FRAME_COUNT], None, rng, FRAME_COUNT)
    tumour_free = SequenceSimulator(replace(context.model, midp=tumour_free_ct), lesion, [view], 5)
    (absent,) = tumour_free.render_batches(0, states[FAULT_FRAMES], None, rng, FRAME_COUNT)
    coordinates_mm = compute_pixel_coordinates_mm(view, lesion.centroid_mm)

    def detect(frames, generate=None):
        arguments = (coordinates_mm, time_s[:FRAME_COUNT], lesion.radius_mm, rng)
        obstruction = generate(*arguments) if generate else np.zeros(1)
        pixel_mm = view.get_mean_pixel_mm(lesion.centroid_mm)
        detected = occluders.apply_obstruction(frames, obstruction, detector, pixel_mm, rng)
        return 1e5 * torch.exp(-detected).cpu().numpy()

    clean = detect(ideal)
    visible = {"clean": clean} | {
        name: detect(ideal, generate) for name, generate in occluders.PARTIAL_OCCLUDERS.items()
    }
    visible["hot pixels"] = set_pixels(clean, 50 * clean.max(), rng)
    visible["NaN pixels"] = set_pixels(clean, np.nan, rng)
    fault_count = len(absent)
    rows, columns = (
        np.linspace(0, a - 1, b).round().astype(int)
        for a, b in zip(other_counts.shape[1:], clean.shape[1:], strict=True)
    )
    faults = {
        "tumour absent": detect(absent),
        "tumour hidden": detect(
            ideal[FAULT_FRAMES], lambda mm, *_: 4.0 * (np.abs(mm[0]) < lesion.radius_mm + 8)
        ),
        "two stale frames": clean[np.resize([5, 14], fault_count)],
        "mirrored": clean[FAULT_FRAMES, :, ::-1],
        "another chest": other_counts[FAULT_FRAMES][:, rows][:, :, columns],
    }
    hostile = {"MLC leaves": detect(ideal, occluders.generate_mlc_leaves)}
    for name, frames in faults.items():
        hostile[name] = clean.copy()
        hostile[name][FAULT_FRAMES] = frames
    path_mm = simulator.compute_path_mm(states)
    return visible | hostile, sample_path_at_horizons(time_s, path_mm, time_s[:FRAME_COUNT])


def track_counts(tracker, counts):
    """Track `counts` of the crop's box, pasted into whole frames."""
    crop = tracker.context.crops[0]
    frame = np.ones(crop.detector.size[::-1], np.float32)
    tracker.reset()
    forecasts = []
    for index, pixels in enumerate(counts):
        crop.get_pixels(frame)[:] = pixels
        forecasts.append(tracker.update(frame, index / 5))
    return forecasts


def summarise_forecasts(forecasts, truth_mm, depth_axis):
    """Return per-frame in-plane error, `ok` flag, undetected-error flag and region coverage."""
    errors = SequenceErrors.from_forecasts(forecasts, truth_mm)
    is_ok = np.array([item.status == "ok" for item in forecasts[-len(errors.is_lost) :]])
    in_plane_mm = project_out_depth(errors.residuals_mm, depth_axis)
    covariances_mm2 = np.where(
        np.isfinite(errors.covariances_mm2), errors.covariances_mm2, np.eye(3)
    )

    def is_inside(residuals_mm):
        whitened = np.linalg.solve(covariances_mm2, residuals_mm[..., None])[..., 0]
        return (residuals_mm * whitened).sum(-1) <= CHI2_95

    error_mm = np.linalg.norm(in_plane_mm[:, 0], axis=1)
    is_wrong = is_ok & (error_mm > 2) & ~is_inside(in_plane_mm)[:, 0]
    recovered = np.full(len(is_ok), forecasts[RECOVERY_FRAME].status == "ok")
    return np.column_stack(
        [error_mm, is_ok, is_wrong, is_inside(errors.residuals_mm)[:, 1:].mean(1), recovered]
    )


def compare_trackers(harness, title, patients, day_count):
    """`patients` holds each patient's trackers by name, its CT without the tumour, and another's frames."""
    results = defaultdict(list)
    for index, (trackers, tumour_free_ct, other_counts) in enumerate(patients):
        starter = trackers["starter"]
        context = starter.context
        references = {
            "starter's network alone": starter.clone(starter.method.unrefined),
            "template and ridge": create_baseline_tracker(context),
        }
        for day in range(day_count):
            rng = np.random.default_rng([7, index, day])
            sequences, truth_mm = simulate_day(context, tumour_free_ct, rng, other_counts)
            for condition, counts in sequences.items():
                has_references = condition in ("clean", *occluders.PARTIAL_OCCLUDERS)
                for name, tracker in (
                    trackers | references if has_references else trackers
                ).items():
                    forecasts = track_counts(tracker, counts)
                    results[condition, name].append(
                        summarise_forecasts(forecasts, truth_mm, context.depth_axis)
                    )
    for (condition, name), rows in results.items():
        error_mm, is_ok, is_wrong, coverage, has_recovered = np.concatenate(rows).T
        is_ok = is_ok > 0
        harness.write_row(
            f"{title}, {len(rows)} days, {condition}: {name}",
            f"present, in plane {error_mm[is_ok].mean():.2f} mm; ok {100 * is_ok.mean():.1f} %; "
            f"ok and wrong {100 * is_wrong.mean():.2f} %; region holds {100 * coverage[is_ok].mean():.1f} %; "
            f"ok after 1 s {100 * has_recovered.mean():.0f} %",
        )


def measure_popi_obstructions(harness):
    """POPI from the front, with the starter and with default fine-tuning."""
    case = harness.create_popi_case("popi-ap")
    case.train(Training())
    trackers = {"starter": case.tracker("starter"), "fine-tuned": case.tracker()}
    context = trackers["starter"].context
    midp = context.model.midp
    is_tumour = ndimage.binary_dilation(context.lesion.mask.array)
    tumour_free_ct = Volume(
        np.where(is_tumour, midp.array.clip(max=LUNG_HU), midp.array), midp.grid
    )
    other_counts = render_chest(
        create_held_out_patients(harness.data_directory)[0][0], context.model.device
    )
    compare_trackers(
        harness,
        "POPI",
        [(trackers, tumour_free_ct, other_counts)],
        max(harness.sequence_count // 10, 1),
    )


def measure_virtual_obstructions(harness):
    """Held-out chests from the front or the side, with the starter."""
    device = select_device(harness.device)
    starter = Checkpoint.load(resolve_checkpoint_path("starter"), device)
    held_out = create_held_out_patients(harness.data_directory)
    patients = []
    for index, (patient, tumour_free_ct) in enumerate(held_out):
        model, lesion = patient.create_model(device)
        imager = create_preset_imager("ap", lesion.centroid_mm, 90 * (index % 3 == 2))
        tracker = create_tracker(starter, TrackingContext.create(model, lesion, imager))
        patients.append(
            ({"starter": tracker}, tumour_free_ct, render_chest(held_out[index - 1][0], device))
        )
    compare_trackers(harness, "Virtual patients", patients, max(harness.sequence_count // 50, 1))


def render_chest(patient, device):
    """Return frontal counts about the tumour of `patient`, as another patient's wrong input."""
    model, lesion = patient.create_model(device)
    context = TrackingContext.create(model, lesion, create_preset_imager("ap", lesion.centroid_mm))
    conditions = replace(CONDITIONS, duration_s=FRAME_COUNT / 5)
    sequence = create_crop_simulator(context).simulate(conditions, np.random.default_rng(0))
    return 1e5 * torch.exp(-sequence.images[:, 0]).cpu().numpy()
