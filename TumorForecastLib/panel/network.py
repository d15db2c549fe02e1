"""Section 5: the network."""

import qt

from TumorForecastLib.core.architectures import COMPACT, STARTER, TRAJVIVIT
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.fields import FieldValue
from TumorForecastLib.panel.section import Section
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import NetworkSummary

_CHECKPOINT_FILTER = "Checkpoints (*.safetensors)"
_INITIAL_WEIGHT_CHOICES = (
    ("", "The starter (fine-tune it)"),
    ("scratch", "Random weights (train from scratch)"),
    ("file", "A checkpoint file (see Advanced)"),
)
_NETWORK_CHOICES = (
    (COMPACT.name, "Compact"),
    (TRAJVIVIT.name, "The paper's TrajViViT (days on a CPU)"),
)
_RESOLUTION_CHOICES = [(str(size), f"{size} x {size}") for size in (64, 32, 48, 96, 128)]
_DEVICE_CHOICES = (("auto", "A GPU if there is one"), ("cpu", "CPU"), ("cuda", "CUDA GPU"))


class NetworkSection(Section):
    title = "5. Tracker network"
    step = "network"
    required_steps = ("trajectory",)

    def create_widgets(self) -> None:
        self.add_field(
            "start",
            "Start from",
            "The initial weights of this patient's network",
            fields.create_choice_field(_INITIAL_WEIGHT_CHOICES),
            is_advanced=False,
        )
        train_button = self.create_action_button(
            "Train",
            "Train a patient-specific network",
            lambda: self.logic.train(**self._get_training_options()),
            "trajectory",
        )
        starter_button = self.create_action_button(
            "Use the starter",
            "The bundled multi-patient network, with no training",
            lambda: self.logic.load_checkpoint(STARTER),
            "trajectory",
        )
        load_button = self.create_action_button(
            "Load checkpoint...",
            "A patient-specific or multi-patient checkpoint, with no training",
            self._load_checkpoint,
            "trajectory",
        )
        self.form.addRow(widgets.create_row(train_button, starter_button, load_button))
        self.add_field(
            "file",
            "Checkpoint",
            "The checkpoint to fine-tune",
            fields.create_path_field("Checkpoint"),
        )
        self.add_field(
            "network",
            "Network",
            "The paper's network always trains from scratch, and needs the paper's imager",
            fields.create_choice_field(_NETWORK_CHOICES),
        )
        self.add_field("steps", "Steps", "Optimiser steps", fields.create_number_field(1, 10**7))
        self.add_field(
            "crop",
            "Crop",
            "The width of the network's input, at the tumour",
            fields.create_number_field(40, 400, " mm"),
        )
        self.add_field(
            "resolution",
            "Resolution",
            "The crop's size in pixels",
            fields.create_choice_field(_RESOLUTION_CHOICES),
        )
        self.add_field(
            "device", "Device", "For every step", fields.create_choice_field(_DEVICE_CHOICES)
        )
        self.add_field(
            "seed",
            "Seed",
            "For every step. The same seed gives the same result.",
            fields.create_number_field(0, 2**32, default=0),
        )
        self.add_field(
            "cases",
            "Other cases",
            "A folder that holds the case folders to train on, beside this one",
            fields.create_path_field("Folder of cases", is_directory=True),
        )
        shared_button = self.create_action_button(
            "Train on several cases...",
            "Train one multi-patient network, save it, and use it here",
            self._train_shared_network,
            "trajectory",
        )
        self.advanced_form.addRow(shared_button)

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        if not case.is_done("network"):
            return []
        return [case.read_summary("network", NetworkSummary)["description"]]

    def _get_training_options(self) -> dict[str, FieldValue]:
        checkpoint = self.fields["start"].get_value()
        if checkpoint == "file":
            checkpoint = self.require_value("file", "checkpoint")
        options = self.get_values("network", "steps", "crop", "resolution", "device", "seed")
        return options | {"checkpoint": checkpoint}

    def _load_checkpoint(self) -> Task | None:
        path = qt.QFileDialog.getOpenFileName(self.widget, "Checkpoint", "", _CHECKPOINT_FILTER)
        return self.logic.load_checkpoint(path) if path else None

    def _train_shared_network(self) -> Task | None:
        cases = self.logic.other_cases(self.require_value("cases", "folder of other cases"))
        path = qt.QFileDialog.getSaveFileName(
            self.widget, "Save the network as", "", _CHECKPOINT_FILTER
        )
        if not path:
            return None
        return self.logic.train_shared(cases, path, **self._get_training_options())
