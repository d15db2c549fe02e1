"""Measure TumorForecast's accuracy and speed, and those of its peers.

    python Testing/Benchmarks/run.py DATA WORK [NAME ...]

Rows are printed, and appended to WORK/results.md. Other processes distort the timings.
"""

import argparse
import sys
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[2] / name) for name in ("Tools", "Testing")]

import delivered_fractions
import forecasting
import interfaces
import lesions
import live
import marker_arcs
import modelling
import planning
import recording_check
import robustness
import rotation
import rotation_files
import scene
import speed
from harness import Harness

BENCHMARKS = {
    "landmarks": modelling.measure_landmark_error,
    "clinical": modelling.measure_clinical_model,
    "deep_breath": modelling.measure_deep_breath_model,
    "commands": speed.measure_commands,
    "release_commands": speed.measure_release_commands,
    "two_demos": speed.measure_concurrent_demos,
    "interfaces": interfaces.measure_interfaces,
    "frames": speed.measure_frame_rendering,
    "tracking": speed.measure_tracker_latency,
    "reading": speed.measure_scan_reading,
    "recordings": speed.measure_long_recordings,
    "playback": scene.measure_playback,
    "one_view": forecasting.measure_one_view,
    "stereo": forecasting.measure_stereo,
    "lung_traces": forecasting.measure_lung_traces,
    "virtual": forecasting.measure_virtual_patients,
    "popi_obstructions": robustness.measure_popi_obstructions,
    "virtual_obstructions": robustness.measure_virtual_obstructions,
    "margins": planning.measure_margins,
    "protons": planning.measure_proton_depths,
    "rotation": rotation.measure_popi_rotation,
    "half_fan": rotation.measure_half_fan,
    "virtual_rotation": rotation.measure_virtual_rotation,
    "xim_scan": rotation_files.measure_xim_scan,
    "rtk": rotation_files.compare_rtk_frames,
    "recording_check": recording_check.measure_recording_check,
    "xim_decoding": recording_check.measure_xim_decoding,
    "live_latency": live.measure_latency,
    "live_endurance": live.measure_endurance,
    "live_agreement": live.measure_agreement,
    "fraction_accuracy": delivered_fractions.measure_fraction_accuracy,
    "clinical_fraction_accuracy": delivered_fractions.measure_clinical_fraction_accuracy,
    "fraction_time": delivered_fractions.measure_fraction_time,
    "head_phantom": delivered_fractions.measure_located_couch_shift,
    "lesions": lesions.measure_two_lesions,
    "marker_arcs": marker_arcs.measure_marker_arcs,
    "peers_on_popi": modelling.compare_peers_on_popi,
    "peer_at_clinical_size": modelling.compare_peer_at_clinical_size,
    "peer_on_deep_breath": modelling.compare_peer_on_deep_breath,
    "nanodrr": speed.compare_nanodrr,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with popi, anatomies and traces")
    parser.add_argument("work", type=Path, help="a directory for cases and results")
    parser.add_argument("names", nargs="*", help=f"from {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--sequences", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    harness = Harness(args.data.absolute(), args.work.absolute(), args.sequences, args.device)
    for name in args.names or BENCHMARKS:
        BENCHMARKS[name](harness)
