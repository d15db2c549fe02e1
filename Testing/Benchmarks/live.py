"""The live server as its own process: latency, endurance, and agreement with `forecast`."""

import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from support.live import LOOPBACK, Client, pack_image

from TumorForecastLib import Case, Simulation
from TumorForecastLib.core.progress import SILENT
from TumorForecastLib.io.files import write_atomically
from TumorForecastLib.io.projections.recording import open_recording
from TumorForecastLib.server.replay import replay_messages, to_messages
from TumorForecastLib.simulation.rotating import compute_source_angles_deg, render_rotating_frames
from TumorForecastLib.simulation.sequence import SequenceConditions, SequenceSimulator
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.storage import results

FRAME_RATE_HZ = 15
TURN_FRAME_COUNT = 60 * FRAME_RATE_HZ
ENDURANCE_MINUTES = 20
_AIR_COUNTS = 50_000
_LATENCY_HORIZON_INDEX = 2


@dataclass(frozen=True)
class ServerProcess:
    pid: int
    port: int

    def measure_memory_mb(self):
        return int(self._query_process("rss")) * 1024 / 1e6

    def measure_cpu_s(self):
        fields = self._query_process("time").split(":")
        return sum(float(field) * 60**index for index, field in enumerate(reversed(fields)))

    def _query_process(self, keyword):
        return subprocess.check_output(["ps", "-o", f"{keyword}=", "-p", str(self.pid)], text=True)


@contextmanager
def start_server_process(harness, case, *options):
    """Run `serve` with the starter on a port that the system assigns. Its log is in serve.log."""
    command = ["serve", case.folder.path, "--port=0", "--checkpoint=starter", "--latency=0.4"]
    command += ["--device", harness.device, *options]
    log_path = harness.work_directory / "serve.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "TumorForecastLib", *map(str, command)],
            stdout=log,
            stderr=log,
            # A shell starts a background job with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        while not (match := re.search(r"Listening on \S+ port (\d+)", log_path.read_text())):
            if process.poll() is not None:
                raise RuntimeError(log_path.read_text())
            time.sleep(0.1)
        yield ServerProcess(process.pid, int(match[1]))
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


def create_rotating_recording(harness):
    """Return POPI's case and a file of one noisy turn: 1024 x 768 pixels of 16 bits at 15 Hz."""
    path = harness.work_directory / "live-turn.igtl"
    if path.exists():
        return Case(harness.work_directory / "popi-live", harness.device), path
    case = harness.create_popi_case("popi-live", "truebeam")
    context = StepContext(case.folder.path, harness.device, 0, SILENT)
    rotating_view = results.read_case_imager(case.folder).rotating_view
    rng = np.random.default_rng(0)
    conditions = SequenceConditions("natural", is_treatment_day=True, is_noisy=True)
    time_s = np.arange(TURN_FRAME_COUNT) / FRAME_RATE_HZ
    angles_deg = compute_source_angles_deg(time_s)
    simulator = SequenceSimulator(context.model, context.lesion, (), FRAME_RATE_HZ)
    states = simulator.sample_states(conditions, time_s, rng)
    detector = conditions.sample_detector(rng)
    frames = render_rotating_frames(
        context.model, context.lesion, rotating_view, angles_deg, states, detector, rng
    )
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for frame, timestamp_s, angle_deg in zip(frames, time_s, angles_deg, strict=True):
            counts = (_AIR_COUNTS * (-frame).exp()).clamp(0, 65_535).cpu().numpy().astype(np.uint16)
            file.write(pack_image(counts, timestamp_s, "kV", source_angle_deg=angle_deg))
    return case, path


def measure_latency(harness):
    """From a frame's last byte to its status, at a client in another process, while recording."""
    _measure_turns(harness, "Live latency", 1, "--record", harness.reset_directory("live-record"))
    harness.reset_directory("live-record")


def measure_endurance(harness):
    _measure_turns(harness, "Live endurance", ENDURANCE_MINUTES)


def measure_agreement(harness):
    """The positions that a client gets for each frame, against `forecast` of the same file."""
    _compare_with_forecast(harness, "rotating", *create_rotating_recording(harness))
    for imager in ("ap", "orthogonal"):
        case = harness.create_popi_case("popi-tracking", imager)
        paths = case.simulate(imager, Simulation(treatment_day=True, detector="noisy"))
        _compare_with_forecast(harness, imager, case, *paths)


def _measure_turns(harness, title, turn_count, *options):
    """Send the one-minute turn `turn_count` times at its own pace, on a clock that keeps rising."""
    case, path = create_rotating_recording(harness)
    imager = results.read_case_imager(case.folder)
    recording = open_recording([path], imager)
    memory_mb = []

    def iterate_message_sets(server):
        for count in range(turn_count * TURN_FRAME_COUNT):
            index = count % TURN_FRAME_COUNT
            if index == TURN_FRAME_COUNT - 1:
                memory_mb.append(server.measure_memory_mb())
            [message] = to_messages(recording, index)
            yield [replace(message, timestamp_s=count / FRAME_RATE_HZ)]

    with start_server_process(harness, case, *options) as server:
        start_cpu_s = server.measure_cpu_s()
        start_s = time.perf_counter()
        frames = replay_messages(iterate_message_sets(server), LOOPBACK, server.port)
        wall_s = time.perf_counter() - start_s
        cpu_s = server.measure_cpu_s() - start_cpu_s
    latencies_ms = [frame.latency_ms for frame in frames if frame.status]
    median_ms, p99_ms, max_ms = np.percentile(latencies_ms, [50, 99, 100])
    harness.write_row(
        title,
        f"{len(frames)} frames in {wall_s:.0f} s, {len(frames) - len(latencies_ms)} dropped, "
        f"{100 * np.mean([frame.status == 'ok' for frame in frames]):.1f} % ok; median "
        f"{median_ms:.1f} ms, 99th percentile {p99_ms:.1f} ms, maximum {max_ms:.0f} ms; "
        f"{1000 * cpu_s / len(latencies_ms):.0f} ms of the server's CPU a reply; its memory after each "
        f"minute: {', '.join(f'{value:.0f}' for value in memory_mb)} MB",
    )


def _compare_with_forecast(harness, title, case, *paths):
    forecasts = case.forecast(paths, checkpoint="starter")
    imager = results.read_case_imager(case.folder)
    differences_mm = []
    mismatch_count = 0
    with start_server_process(harness, case) as server, Client(server.port) as client:
        for frames, forecast in zip(open_recording(paths, imager), forecasts, strict=True):
            timestamp_s = 1_800_000_000 + forecast.time_s
            for frame in frames:
                metadata = (
                    {"source_angle_deg": frame.view.source_angle_deg} if imager.is_rotating else {}
                )
                client.send_bytes(
                    pack_image(frame.pixels, timestamp_s, frame.view.name, **metadata)
                )
            reply = client.read_reply(timestamp_s)
            mismatch_count += reply.status != forecast.status
            if reply.status == forecast.status == "ok":
                expected_mm = forecast.positions_mm[[0, _LATENCY_HORIZON_INDEX]]
                differences_mm += [
                    *np.linalg.norm([reply.now_mm, reply.forecast_mm] - expected_mm, axis=1)
                ]
    harness.write_row(
        f"Live against `forecast`, {title}",
        f"{len(forecasts)} frames, {len(differences_mm) // 2} ok, {mismatch_count} with another "
        f"status; the largest difference is {max(differences_mm):.1e} mm",
    )
