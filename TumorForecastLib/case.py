"""The pipeline on a case directory: model, simulate, train, forecast, evaluate and report.

Only `Case` orders the steps. Each step reuses a result that the case or its history holds.
"""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from pathlib import Path
from types import NoneType

import torch

# Python 3.15 imports these at first use, which saves a second of each short command.
__lazy_modules__ = [
    "TumorForecastLib.steps.demo_fraction",
    "TumorForecastLib.steps.evaluation",
    "TumorForecastLib.steps.export",
    "TumorForecastLib.steps.fractions",
    "TumorForecastLib.steps.margins",
    "TumorForecastLib.steps.report",
    "TumorForecastLib.steps.training",
]

from TumorForecastLib.core.architectures import Architecture
from TumorForecastLib.core.errors import InputError, require_type
from TumorForecastLib.core.forecast import Forecast
from TumorForecastLib.core.fraction import CourseSummary, FractionSummary, LesionLocation, Review
from TumorForecastLib.core.margins import CaseMargins
from TumorForecastLib.core.metrics import CaseMetrics, RecordingMetrics
from TumorForecastLib.core.parameters import to_list, to_optional_path, to_path, to_paths
from TumorForecastLib.core.planning import Planning, StoppingPowerChoice
from TumorForecastLib.core.progress import Event, Progress
from TumorForecastLib.core.settings import (
    Evaluation,
    GtvChoice,
    ImagerChoice,
    Scan,
    Simulation,
    Training,
    to_gtvs,
    to_imager_choice,
    to_scan,
)
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.plans import read_plan
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.server.live_server import LiveServer
from TumorForecastLib.server.replay import ReplayedFrame, replay_recording
from TumorForecastLib.server.updates import DEFAULT_HOST, DEFAULT_PORT
from TumorForecastLib.steps import demo, forecasting, live
from TumorForecastLib.steps.angles import AngleRow, rank_angles
from TumorForecastLib.steps.context import CheckpointChoice, StepContext
from TumorForecastLib.steps.contouring import needs_midp, remove_lesion, rename_lesion, set_contours
from TumorForecastLib.steps.demo_fraction import record_demo_fraction
from TumorForecastLib.steps.evaluation import evaluate_network, match_treatment_lesions
from TumorForecastLib.steps.export import export_dicom
from TumorForecastLib.steps.fractions import record_fraction_files, update_course, write_course
from TumorForecastLib.steps.imager import resolve_imager_settings, store_imager
from TumorForecastLib.steps.locating import locate_lesions
from TumorForecastLib.steps.margins import get_margins
from TumorForecastLib.steps.modelling import build_registration, build_trajectory
from TumorForecastLib.steps.phases import load_phases
from TumorForecastLib.steps.protons import rank_proton_angles
from TumorForecastLib.steps.recordings import RecordingFiles
from TumorForecastLib.steps.report import resolve_report_settings, write_report
from TumorForecastLib.steps.simulation import open_trace, simulate_drrs
from TumorForecastLib.steps.training import (
    copy_network,
    delete_snapshots,
    resolve_training,
    train_lesions,
    train_on_cases,
)
from TumorForecastLib.storage import outputs, results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.fractions import StoredFraction, list_fractions
from TumorForecastLib.storage.history import HistoryEntry, list_history
from TumorForecastLib.storage.schemas import ImagerSettings
from TumorForecastLib.tracking.tracker import Tracker

type File = str | Path
type ScanChoice = Scan | File | Sequence[File]


class Case:
    """One patient's case directory.

    `device` is "auto", "cpu" or "cuda". `listener` is called with each progress event. A method
    that refuses its input raises `InputError`, and the case keeps the results that it had.

    With several lesions, each step runs for all of them and returns the first one's result.
    `select_lesion` gives another's.
    """

    def __init__(
        self,
        folder: File,
        device: str = "auto",
        seed: int = 0,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        require_type(device, (str, torch.device), "`device`")
        if not (listener is None or callable(listener)):
            raise InputError(f"`listener` is {listener!r}. Expected a function of one event.")
        self._case_context = StepContext(
            to_path(folder, "`folder`"), str(device), seed, Progress(listener)
        )
        self.lesion_name: str | None = None

    # The pipeline

    def run(
        self,
        ct4d: ScanChoice,
        gtv: GtvChoice,
        imager: ImagerChoice | File = ImagerChoice(),
        training: Training = Training(),
        checkpoint: CheckpointChoice = None,
        evaluation: Evaluation = Evaluation(),
        latency_s: float | None = None,
        planning: Planning | None = None,
    ) -> Path:
        """Run every step, from the 4DCT to the report, and return the report's path."""
        context = self._context
        require_type(training, Training, "`training`")
        require_type(evaluation, Evaluation, "`evaluation`")
        latency_s, planning = resolve_report_settings(context, latency_s, planning)
        open_trace(evaluation.trace)
        architecture = resolve_training(context, training, checkpoint).settings.architecture
        choice = to_imager_choice(imager)
        simulation = Simulation(trace=evaluation.trace, detector=evaluation.detector)
        with context.writer.revert_on_input_error():
            self._validate_imager_choice(choice, architecture)
            self.model(to_scan(ct4d), to_gtvs(gtv))
            self._simulate(resolve_imager_settings(context, choice, architecture), simulation)
            self.train(training, checkpoint)
            self.forecast()
            self.evaluate(evaluation)
            return self.report(latency_s, planning)

    def model(
        self,
        ct4d: ScanChoice | None = None,
        gtv: GtvChoice | None = None,
        *,
        replace_scan: bool = False,
    ) -> None:
        """Build the MidP, the displacement fields and each lesion's trajectory.

        `ct4d` and `gtv` default to the case's own. A case that has results refuses another scan,
        unless `replace_scan` is set.
        """
        context = self._case_context
        scan = None if ct4d is None else to_scan(ct4d)
        gtvs = [] if gtv is None else to_gtvs(gtv)
        with context.writer.revert_on_input_error():
            with context.writer.open_transaction():
                if scan is not None:
                    load_phases(context, scan, replace_scan)
                is_on_midp = bool(gtvs) and needs_midp(context, gtvs)
                if gtvs and not is_on_midp:
                    set_contours(context, gtvs)
            build_registration(context)
            if is_on_midp:
                set_contours(context, gtvs)
            if context.directory.is_done("contour"):
                for lesion_context in context.split_by_lesion().values():
                    build_trajectory(lesion_context)

    def simulate(
        self, imager: ImagerChoice | File = ImagerChoice(), settings: Simulation = Simulation()
    ) -> list[Path]:
        """Set the imager, and save a DRR sequence with its truth. Returns each view's stack."""
        require_type(settings, Simulation, "`settings`")
        choice = to_imager_choice(imager)
        with self._context.lock_case():
            self._simulate(resolve_imager_settings(self._context, choice), settings)
            return self.folder.list_files("drr", ".nrrd", verify=False)

    def train(
        self,
        settings: Training = Training(),
        checkpoint: CheckpointChoice = None,
        others: Sequence["Case"] = (),
        out: File | None = None,
    ) -> Path:
        """Fine-tune the starter or `checkpoint` for this patient, and return the network's path.

        Zero steps adopt the checkpoint as it is, and "scratch" starts from random weights. `out`
        receives a copy. With `others`, one multi-patient network is trained on all the cases and
        saved as `out`, and no case is changed.
        """
        context = self._context
        require_type(settings, Training, "`settings`")
        other_contexts = [case._context for case in to_list(others, Case, "`others`")]
        out_path = to_optional_path(out, "`out`")
        request = resolve_training(context, settings, checkpoint)
        if out_path is not None:
            outputs.validate_output_path(out_path, outputs.CHECKPOINT, [request.initial_path])
        if other_contexts:
            if out_path is None or settings.steps == 0:
                raise InputError(
                    "Training on several cases needs `Training.steps` above 0, and a file `out`."
                )
            contexts = [context, *other_contexts]
            train_on_cases(contexts, settings, context.seed, request.initial_path, out_path)
            return out_path
        with context.lock_case():
            if out_path is not None and len(context.split_by_lesion()) > 1:
                raise InputError(
                    "Each lesion has its own network, and `out` holds one. Choose it with "
                    "`select_lesion`."
                )
            train_lesions(context, request)
            if out_path is not None:
                copy_network(context, out_path)
        return out_path or self.folder.get_lesion_path(results.NETWORK)

    def forecast(
        self,
        frames: File | Sequence[File] = (),
        out: File | None = None,
        checkpoint: CheckpointChoice = None,
        line_integrals: bool = False,
        times: File | None = None,
        frame_rate_hz: float | None = None,
        geometry: File | None = None,
    ) -> list[Forecast]:
        """Return a forecast for each frame, and save them to the CSV file `out` if it is given.

        `frames` is one stack for each view, or the consecutive parts of a rotating view's
        recording, and defaults to the case's own DRRs. Frames without timestamps need the table
        `times`, `frame_rate_hz`, or a rate stated for the imager. `geometry` is RTK's XML file.
        """
        arguments = (frames, out, checkpoint, line_integrals, times, frame_rate_hz, geometry)
        return self.forecast_lesions(*arguments)[0][self.folder.read_lesion_name()]

    def forecast_lesions(
        self,
        frames: File | Sequence[File] = (),
        out: File | None = None,
        checkpoint: CheckpointChoice = None,
        line_integrals: bool = False,
        times: File | None = None,
        frame_rate_hz: float | None = None,
        geometry: File | None = None,
        truth: File | None = None,
    ) -> tuple[forecasting.LesionForecasts, RecordingMetrics | None]:
        """As `forecast`, but return each lesion's forecasts by name, and their `score`.

        Nothing is saved if `truth` is refused.
        """
        context = self._context
        files = _to_recording_files(frames, times, line_integrals, frame_rate_hz, geometry)
        truth_path = to_optional_path(truth, "`truth`")
        out_path = to_optional_path(out, "`out`")
        if out_path is not None:
            inputs = [*files.stacks, files.times, files.geometry, truth_path]
            outputs.validate_output_path(out_path, outputs.FORECAST_TABLE, inputs)
        with self._use_imager(will_write=not files.stacks) as imager:
            true_path = forecasting.read_true_path(context, truth_path) if truth_path else None
            if files.stacks:
                forecasts = forecasting.forecast_recording(context, imager, checkpoint, files)
            else:
                forecasts = forecasting.forecast_case_drrs(context, imager, checkpoint)
            metrics = None
            if true_path is not None:
                scored = forecasts[context.directory.read_lesion_name()]
                metrics = forecasting.score_forecasts(context, imager, scored, true_path)
        if out_path is not None:
            forecasting.save_forecasts(forecasts, out_path)
        return forecasts, metrics

    def score(self, forecasts: Sequence[Forecast], truth: File) -> RecordingMetrics:
        """Score `forecasts` against a CSV file of `time_s`, `x_mm`, `y_mm` and `z_mm`."""
        forecasts = to_list(forecasts, Forecast, "`forecasts`")
        if not forecasts:
            raise InputError("`forecasts` is empty. Expected the list that `forecast` returns.")
        with self._use_imager() as imager:
            true_path = forecasting.read_true_path(self._context, to_path(truth, "`truth`"))
            return forecasting.score_forecasts(self._context, imager, forecasts, true_path)

    def evaluate(
        self,
        settings: Evaluation = Evaluation(),
        checkpoint: CheckpointChoice = None,
        treatment: ScanChoice | None = None,
        treatment_gtv: GtvChoice | None = None,
    ) -> CaseMetrics:
        """Score the network and the baselines in every scenario, and return `metrics.json`.

        `treatment`, a second 4DCT with its `treatment_gtv`, adds the scenario `repeat`.
        """
        context = self._context
        require_type(settings, Evaluation, "`settings`")
        if (treatment is None) != (treatment_gtv is None):
            raise InputError("A second 4DCT needs both `treatment` and its GTV, `treatment_gtv`.")
        open_trace(settings.trace)
        with self._use_imager(will_write=True) as imager, ExitStack() as stack:
            trackers = forecasting.create_case_trackers(context, imager, checkpoint)
            repeated = {}
            if treatment is not None:
                if imager.is_rotating:
                    raise InputError("`treatment` needs an imager with fixed views.")
                treatment_case = self._open_treatment_case()
                stack.enter_context(treatment_case._context.writer.revert_on_input_error())
                treatment_case.model(treatment, treatment_gtv, replace_scan=True)
                repeated = match_treatment_lesions(context, treatment_case._context)
            for lesion_context in context.iterate_lesions():
                name = lesion_context.lesion.name
                evaluate_network(
                    lesion_context, trackers[name], checkpoint, settings, repeated.get(name)
                )
        return results.read_metrics(self.folder)

    def report(self, latency_s: float | None = None, planning: Planning | None = None) -> Path:
        """Write the report and `margins.json`, and return the report's path.

        The beam reacts `latency_s` after a frame. An argument that is None keeps the case's value.
        """
        latency_s, planning = resolve_report_settings(self._context, latency_s, planning)
        with self._context.lock_case():
            for lesion_context in self._case_context.split_by_lesion().values():
                lesion_context.directory.require_record("evaluation")
            if not self.folder.is_done("drr"):
                self.simulate()
            return write_report(self._case_context, latency_s, planning)

    # Treatment

    def fraction(
        self,
        frames: File | Sequence[File],
        name: str,
        settings: Review = Review(),
        checkpoint: CheckpointChoice = None,
        line_integrals: bool = False,
        times: File | None = None,
        frame_rate_hz: float | None = None,
        geometry: File | None = None,
        truth: File | None = None,
    ) -> FractionSummary:
        """Track all lesions through a delivered fraction, and store its record under a new `name`.

        The recording is given as for `forecast`. `truth` is a motion phantom's path, on any clock.
        """
        context = self._case_context
        require_type(settings, Review, "`settings`")
        files = _to_recording_files(frames, times, line_integrals, frame_rate_hz, geometry)
        truth_path = to_optional_path(truth, "`truth`")
        with context.lock_case():
            with self._use_imager(will_write=True) as imager:
                summary = record_fraction_files(
                    context, imager, files, name, settings, checkpoint, truth_path
                )
            update_course(context)
        return summary

    def course(self, tolerance_mm: float | None = None) -> CourseSummary:
        """Write the course report. `tolerance_mm`, on a fraction's shift, defaults to the last one."""
        return write_course(self._case_context, tolerance_mm)

    def locate(
        self,
        images: File | Sequence[File],
        checkpoint: CheckpointChoice = None,
        line_integrals: bool = False,
    ) -> list[LesionLocation]:
        """Return each lesion's position in the `images` of one moment, and its shift from the plan."""
        paths = to_paths(images, "`images`")
        require_type(line_integrals, bool, "`line_integrals`")
        with self._use_imager() as imager:
            return locate_lesions(self._context, imager, paths, checkpoint, line_integrals)

    # Parts of the pipeline

    def load(self, ct4d: ScanChoice) -> None:
        """Only copy the sorted phases into the case."""
        with self._context.writer.lock():
            load_phases(self._context, to_scan(ct4d))

    def contour(self, gtv: GtvChoice, *, add: bool = False, replace: str | None = None) -> None:
        """Only set the lesions, `add` to them, or `replace` the one with that name.

        A point on the MidP builds the MidP first.
        """
        context = self._case_context
        gtvs = to_gtvs(gtv)
        require_type(add, bool, "`add`")
        require_type(replace, (str, NoneType), "`replace`")
        with context.lock_case():
            if needs_midp(context, gtvs):
                build_registration(context)
            set_contours(context, gtvs, add, replace)

    def rename_lesion(self, name: str, new_name: str) -> None:
        """Rename a lesion. It keeps its trajectory, network and evaluation."""
        require_type(name, str, "`name`")
        with self._case_context.lock_case():
            rename_lesion(self._case_context, name, new_name)

    def remove_lesion(self, name: str) -> None:
        """Move one of several lesions to the history, with its results."""
        require_type(name, str, "`name`")
        with self._case_context.lock_case():
            remove_lesion(self._case_context, name)

    def demo(
        self,
        training: Training = Training(),
        evaluation: Evaluation = demo.EVALUATION,
        load_only: bool = False,
    ) -> None:
        """Call `run` on the built-in phantom, and record a simulated fraction.

        With `load_only`, stop after its phases and GTV.
        """
        context = self._context
        with context.writer.revert_on_input_error(), tempfile.TemporaryDirectory() as directory:
            demo.require_no_patient(context)
            demo.write_scan(Path(directory))
            load_phases(context, to_scan(directory), replace_scan=True)
            if load_only:
                self.contour(demo.GTV)
            else:
                self.run(directory, demo.GTV, training=training, evaluation=evaluation)
                record_demo_fraction(self._case_context)

    # Results as values

    @property
    def folder(self) -> CaseDirectory:
        return self._context.directory

    def list_lesions(self) -> list[Lesion]:
        """Return each lesion's `name`, `mask`, `centroid_mm` and `trajectory_mm` on the MidP."""
        return deepcopy(self._context.lesions)

    def list_fractions(self) -> list[StoredFraction]:
        """Return the recorded fractions, oldest first, each with its `summary` and `report_path`."""
        self.folder.require_case()
        self._context.writer.recover_interrupted_commit()
        return list_fractions(self.folder)

    def select_lesion(self, name: str) -> "Case":
        """Return this case with its training, tracking and results restricted to one lesion."""
        require_type(name, str, "`name`")
        self.folder.select_lesion(name)
        case = copy(self)
        case.lesion_name = name
        return case

    def get_trajectory_mm(self) -> Array:
        """Return the GTV's centroid in each phase, in LPS mm, (phases, 3)."""
        return results.read_trajectory_mm(self.folder)

    def get_midp(self) -> Volume:
        """Return the MidP: `array` in HU, indexed (z, y, x), and its `grid`."""
        return results.read_step_volume(self.folder, "registration", results.MIDP)

    def get_margins(self) -> CaseMargins:
        """Return each lesion's margins, as in `margins.json`. Tracking needs the evaluation."""
        return get_margins(self._case_context)

    # Tools that use the results

    def tracker(self, checkpoint: CheckpointChoice = None, line_integrals: bool = False) -> Tracker:
        """Create a streaming tracker with the case's network, or with `checkpoint`."""
        require_type(line_integrals, bool, "`line_integrals`")
        with self._use_imager() as imager:
            return forecasting.create_case_tracker(
                self._context, imager, checkpoint, line_integrals
            )

    def serve(
        self,
        port: int = DEFAULT_PORT,
        host: str = DEFAULT_HOST,
        latency_s: float | None = None,
        checkpoint: CheckpointChoice = None,
        line_integrals: bool = False,
        record: File | None = None,
        listener: live.LiveListener | None = None,
        preview: File | None = None,
    ) -> LiveServer:
        """Start to answer OpenIGTLink frames in the background. `stop` or `with` ends the server.

        `latency_s` defaults to the report's. `record` is a directory for the frames. `listener` is
        called with each `LiveUpdate`, in another thread. `preview` is a file through which another
        process displays the frames.
        """
        settings = live.ServerSettings(
            host,
            port,
            latency_s,
            line_integrals,
            to_optional_path(record, "`record`"),
            to_optional_path(preview, "`preview`"),
            listener,
        )
        with self._use_imager() as imager:
            return live.start_server(self._context, imager, checkpoint, settings)

    def replay(
        self,
        frames: File | Sequence[File] = (),
        port: int = DEFAULT_PORT,
        host: str = DEFAULT_HOST,
        line_integrals: bool = False,
        times: File | None = None,
        frame_rate_hz: float | None = None,
        geometry: File | None = None,
    ) -> list[ReplayedFrame]:
        """Send a recording, or the case's own DRRs, to a running server at its own pace."""
        files = _to_recording_files(frames, times, line_integrals, frame_rate_hz, geometry)
        with self._use_imager() as imager:
            recording = live.open_replay_recording(self._context, imager, files)
        return replay_recording(recording, host, port, self._context.progress)

    def rank_angles(self) -> list[AngleRow]:
        """Rank kV source angles by the expected tracking error and lost share, the best first."""
        return rank_angles(self._context)

    def rank_proton_angles(
        self, stopping_power: StoppingPowerChoice = None
    ) -> list[dict[str, float]]:
        """Rank gantry angles by the change in water-equivalent depth over the breathing cycle."""
        return rank_proton_angles(self._context, stopping_power)

    def export(self, folder: File, reference: File | None = None) -> None:
        """Write the MidP, GTV, ITV and PTVs as DICOM into the new or empty directory `folder`.

        `reference` is a slice of the planning scan, and is needed if that scan has moved.
        """
        export_dicom(
            self._case_context,
            to_path(folder, "`folder`"),
            to_optional_path(reference, "`reference`"),
        )

    # History

    def history(self) -> list[HistoryEntry]:
        """Return the results that were replaced or outdated, oldest first."""
        self.folder.require_case()
        self._context.writer.recover_interrupted_commit()
        return list_history(self.folder)

    def restore(self, entry_id: int) -> None:
        """Make a history entry current, with its inputs and the results computed from it."""
        require_type(entry_id, int, "`entry_id`")
        with self._context.open_transaction() as transaction:
            transaction.restore_entry(entry_id)

    def clear_history(self) -> None:
        """Delete the history, that of the second 4DCT, and snapshots of interrupted training."""
        with self._context.lock_case():
            self._context.writer.clear_history()
            delete_snapshots(self._context)
            treatment_case = self._open_treatment_case()
            if treatment_case.folder.exists:
                treatment_case.clear_history()

    @property
    def _context(self) -> StepContext:
        """The selected lesion's context. It is looked up each time, because lesions can move."""
        return self._case_context.select_lesion(self.lesion_name)

    def _validate_imager_choice(self, choice: ImagerChoice, architecture: Architecture) -> None:
        """Refuse what can be refused before the scan, to which a plan refers, is loaded."""
        resolve_imager_settings(self._context, dataclasses.replace(choice, plan=None), architecture)
        if choice.plan is not None:
            read_plan(Path(choice.plan)).select_isocentre(choice.isocentre_mm)

    def _simulate(self, imager_settings: ImagerSettings, settings: Simulation) -> None:
        context = self._case_context
        with context.open_transaction():
            simulate_drrs(context, store_imager(context, imager_settings), settings)

    @contextmanager
    def _use_imager(self, will_write: bool = False) -> Iterator[Imager]:
        """Yield the case's imager. If it is missing or outdated, it is stored with the block.

        The block is a transaction if it `will_write`. Otherwise a read-only case is enough.
        """
        context = self._case_context
        context.writer.recover_interrupted_commit()
        if not will_write and self.folder.get_status("imager", verify=True).state == "done":
            yield results.read_case_imager(self.folder)
            return
        with context.open_transaction():
            yield store_imager(context, resolve_imager_settings(context))

    def _open_treatment_case(self) -> "Case":
        context = self._context
        return Case(
            self.folder / results.TREATMENT_DIRECTORY,
            str(context.device),
            listener=context.progress.emit,
        )


def _to_recording_files(
    frames: File | Sequence[File],
    times: File | None,
    line_integrals: bool,
    frame_rate_hz: float | None,
    geometry: File | None,
) -> RecordingFiles:
    return RecordingFiles(
        to_paths(frames, "`frames`"),
        to_optional_path(times, "`times`"),
        line_integrals,
        frame_rate_hz,
        to_optional_path(geometry, "`geometry`"),
    )
