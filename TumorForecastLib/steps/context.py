"""The state that the steps of one case share."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path

from TumorForecastLib.core.breath_hold import is_breath_hold
from TumorForecastLib.core.errors import require_integer, require_type
from TumorForecastLib.core.parameters import PATH_TYPES
from TumorForecastLib.core.progress import Progress
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.io.checkpoints import resolve_checkpoint_path
from TumorForecastLib.io.files import compute_fingerprint
from TumorForecastLib.motion.fields import DisplacementFields
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.networks.checkpoint import Checkpoint
from TumorForecastLib.steps.devices import select_device
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.manifest import StepRecord
from TumorForecastLib.storage.schemas import PhasesSummary
from TumorForecastLib.storage.transaction import StepResult, Transaction
from TumorForecastLib.storage.writer import CaseWriter, StepFunction

type CheckpointChoice = str | Path | None
"""A checkpoint file, "starter", or None for the default."""


def compute_input_fingerprint(path: str | Path | None) -> list[int] | None:
    """Return the fingerprint that stands for a file in a step's settings, or None if no file."""
    return compute_fingerprint(Path(path)) if path is not None and Path(path).is_file() else None


@dataclass
class _Cache:
    """What was loaded, each with the records or the fingerprint that it was loaded for."""

    registration: tuple[StepRecord, Volume, DisplacementFields] | None = None
    models: dict[str, tuple[list[StepRecord], MotionModel, Lesion]] = field(default_factory=dict)
    checkpoint: tuple[list[int] | None, Checkpoint] | None = None


class StepContext:
    """A case directory with its device, seed and progress, and caches of what was loaded.

    `lesion`, `model` and the steps that each lesion has are those of the selected lesion, or of
    the first one if none is selected.
    """

    def __init__(self, path: Path | str, device: str, seed: int, progress: Progress) -> None:
        require_integer(seed, 0, 2**32 - 1, "`seed`")
        self.directory = CaseDirectory(path)
        self.device = select_device(device)
        self.seed = int(seed)
        self.progress = progress
        self.writer = CaseWriter(self.directory, progress)
        self.selected_lesion: str | None = None
        self._cache = _Cache()

    def select_lesion(self, name: str | None) -> "StepContext":
        """Return a context for one lesion, or for all if None, that shares this lock and cache."""
        context = copy(self)
        context.selected_lesion = name
        context.directory = CaseDirectory(self.directory.path)
        if name is not None:
            context.directory = self.directory.select_lesion(name)
        return context

    def split_by_lesion(self) -> dict[str, "StepContext"]:
        """Return a context for each lesion by name, or only for the selected one."""
        if self.selected_lesion is not None:
            return {self.selected_lesion: self}
        self.directory.require_record("contour", verify=False)
        return {name: self.select_lesion(name) for name in self.directory.list_lesion_names()}

    def run_step(
        self, step: str, settings: Mapping[str, object], compute: StepFunction
    ) -> StepResult:
        return self.writer.run_step(self.directory.get_key(step), settings, compute)

    def lock_case(self) -> AbstractContextManager[None]:
        """Lock a case that must already exist."""
        self.directory.require_case()
        return self.writer.lock()

    def open_transaction(self) -> AbstractContextManager[Transaction]:
        """Commit the enclosed steps together, in a case that must already exist."""
        self.directory.require_case()
        return self.writer.open_transaction()

    def iterate_lesions(self) -> Iterator["StepContext"]:
        """Yield the contexts of `split_by_lesion`, and announce each one if there are several."""
        contexts = self.split_by_lesion()
        for number, (name, context) in enumerate(contexts.items(), 1):
            if len(contexts) > 1:
                self.progress.emit_message(f"Lesion {number} of {len(contexts)}: {name}")
            yield context

    @property
    def scan_id(self) -> str:
        return self.directory.read_summary("phases", PhasesSummary)["scan_id"]

    @property
    def model(self) -> MotionModel:
        return self._load_model()[0]

    @property
    def lesion(self) -> Lesion:
        return self._load_model()[1]

    @property
    def lesions(self) -> list[Lesion]:
        """All of the case's lesions in order, whichever is selected."""
        return [context.lesion for context in self.select_lesion(None).split_by_lesion().values()]

    def clear_model_cache(self) -> None:
        self._cache.registration = None
        self._cache.models.clear()

    def get_checkpoint_path(self, checkpoint: CheckpointChoice) -> Path:
        """Return the file of `checkpoint`, or of the case's current network if it is None."""
        if checkpoint is not None:
            require_type(checkpoint, PATH_TYPES, "`checkpoint`")
            return resolve_checkpoint_path(checkpoint)
        self.directory.require_record("network")
        return self.directory.get_lesion_path(results.NETWORK)

    def compute_checkpoint_fingerprint(self, checkpoint: CheckpointChoice) -> list[int] | None:
        return compute_input_fingerprint(self.get_checkpoint_path(checkpoint))

    def load_checkpoint(self, checkpoint: CheckpointChoice) -> Checkpoint:
        """Load a checkpoint, unless it has the same contents as the one last loaded."""
        path = self.get_checkpoint_path(checkpoint)
        fingerprint = compute_input_fingerprint(path)
        if self._cache.checkpoint is None or self._cache.checkpoint[0] != fingerprint:
            self._cache.checkpoint = fingerprint, Checkpoint.load(path, self.device)
        return self._cache.checkpoint[1]

    def load_registration(self) -> tuple[Volume, DisplacementFields]:
        """Return the MidP and the displacement fields, which all lesions share."""
        record = self.directory.require_record("registration", verify=False)
        if self._cache.registration is None or self._cache.registration[0] != record:
            self.clear_model_cache()
            midp, field_volumes = results.read_registration(self.directory)
            fields = DisplacementFields.from_volumes(field_volumes, self.device)
            self._cache.registration = record, midp, fields
        return self._cache.registration[1:]

    def _load_model(self) -> tuple[MotionModel, Lesion]:
        """Read the model, unless the cached one matches the current step records."""
        directory = self.directory
        steps = ("registration", "trajectory", "contour")
        records = [directory.require_record(step, verify=False) for step in steps]
        cached = self._cache.models.get(directory.lesion)
        if cached is None or cached[0] != records:
            midp, fields = self.load_registration()
            mask = results.read_step_volume(directory, "trajectory", results.GTV)
            centre_mm = results.read_centre_mm(directory)
            lesion = Lesion.from_mask(mask, centre_mm, fields, directory.read_lesion_name())
            is_hold = is_breath_hold(directory.read_phases())
            cached = records, MotionModel.create(midp, fields, lesion, is_hold), lesion
            self._cache.models[directory.lesion] = cached
        return cached[1:]
