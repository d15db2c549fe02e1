"""Section 4: the imager and the DRRs."""

from TumorForecastLib.core import limits
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.presets import PRESETS
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.plan import PlanChooser
from TumorForecastLib.panel.section import Section, list_notes
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.status_text import format_ras
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import DrrSummary

_ANGLE_DEFINITION = (
    "the kV source's angle for a head-first supine patient (0 is anterior, 90 the patient's left), "
    "not the linac's gantry angle"
)
_BREATHING_CHOICES = (("natural", "Natural"), ("regular", "The paper's regular signal"))
_POSITION_CHOICES = (("", "As the case has it, or HFS"), *((name, name) for name in LPS_TO_IEC))
_DETECTOR_CHOICES = (("ideal", "Ideal"), ("noisy", "Noisy"))
_INHALE_CHOICES = (("", "As the file says"), ("up", "Signal rises"), ("down", "Signal falls"))


class DrrSection(Section):
    title = "4. Imager and DRRs"
    step = "drr"
    required_steps = ("trajectory",)
    patient_fields = ("plan", "isocentre", "patient_position")

    def create_widgets(self) -> None:
        presets = [(name, preset.description) for name, preset in PRESETS.items()]
        self.add_field(
            "preset",
            "Imager",
            "The geometry of the X-ray views",
            fields.create_choice_field([*presets, ("", "From a file (see Advanced)")]),
            is_advanced=False,
        )
        self.plan = PlanChooser(self)
        self.add_field(
            "breathing",
            "Breathing",
            "The signal that drives the model. A trace, under Advanced, overrides it.",
            fields.create_choice_field(_BREATHING_CHOICES),
            is_advanced=False,
        )
        simulate_button = self.create_action_button(
            "Generate DRRs", "Project the breathing model", self._simulate_drrs, "trajectory"
        )
        rank_button = self.create_action_button(
            "Rank angles",
            f"Plot the expected tracking error against {_ANGLE_DEFINITION}",
            self.logic.rank_angles,
            "trajectory",
            on_success=self._select_best_angle,
        )
        self.form.addRow(widgets.create_row(simulate_button, rank_button))
        self.add_field(
            "angle",
            "kV source angle",
            f"Rotates a fixed preset. It is {_ANGLE_DEFINITION}.",
            fields.create_number_field(-360, 360, " degrees", decimals=2, default=0),
        )
        self.add_field(
            "isocentre",
            "Isocentre (RAS)",
            "R, A, S in mm",
            fields.create_point_field("The plan's, or at the GTV"),
        )
        self.add_field(
            "patient_position",
            "Patient position",
            "Head or feet first, and supine or prone. An RT Plan gives its own.",
            fields.create_choice_field(_POSITION_CHOICES),
        )
        self.add_field(
            "file",
            "Imager file",
            "Your own geometry, as JSON",
            fields.create_path_field("Imager file"),
        )
        self.add_field(
            "frame_rate",
            "Frame rate",
            "By default the preset's, or the imager file's",
            fields.create_number_field(*limits.FRAME_RATE_RANGE_HZ, " Hz", decimals=2),
        )
        self.add_field(
            "frames",
            "Frames",
            "By default, 30 seconds' worth",
            fields.create_number_field(1, 100_000),
        )
        self.add_field(
            "treatment_day",
            "Treatment day",
            "Change the patient: setup, baseline shift, size and amplitude",
            fields.create_flag_field(),
        )
        self.add_field(
            "detector",
            "Detector",
            "Noisy adds quantum noise, scatter, blur and lag. The evaluation also uses it.",
            fields.create_choice_field(_DETECTOR_CHOICES),
        )
        self.add_field(
            "trace",
            "Trace",
            "A recorded breathing trace. The evaluation also uses it.",
            fields.create_path_field("Breathing trace"),
        )
        self.add_field(
            "trace_inhale",
            "On inhale",
            "Needed for a trace that does not say",
            fields.create_choice_field(_INHALE_CHOICES),
        )
        self.add_field(
            "trace_column",
            "Trace column",
            "Needed for a trace with several signals",
            fields.create_text_field(),
        )

    @property
    def _is_preset_fixed(self) -> bool:
        preset = self.fields["preset"].get_value()
        return preset is not None and not PRESETS[preset].is_rotating

    def update_widgets(self, case: CaseDirectory | None) -> None:
        # Show the case's imager, so that generating DRRs again does not replace it.
        if case and (settings := self.consume_changed_settings(case, "imager")):
            self.fields["preset"].set_value(settings.get("preset"))
            self.fields["angle"].set_value(settings.get("angle_deg"))
            self.fields["plan"].set_value(None)  # The case has stored what the plan gave.
            self.fields["patient_position"].set_value(settings.get("patient_position"))
            self.fields["frame_rate"].set_value(settings.get("frame_rate_hz"))
            self.fields["isocentre"].set_value(",".join(map(str, settings.get("isocentre_mm", ()))))

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        if not case.is_done("drr"):
            return []
        imager = results.read_case_imager(case)
        frame_count = case.read_summary("drr", DrrSummary)["frames"]
        view_names = " and ".join(view.name for view in imager.views)
        if imager.is_rotating:
            view_names = f"the rotating view {view_names}"
        return [
            f"{frame_count} frames of {view_names} at {imager.frame_rate_hz:g} Hz. Play them in step 6.",
            *([f"Isocentre: {format_ras(imager.setup.isocentre_mm)} mm."] if imager.setup else []),
            *list_notes(case, "imager", "drr"),
        ]

    def _simulate_drrs(self) -> Task:
        options = self.get_values(*self.fields)
        preset = options.pop("preset")
        imager_file = options.pop("file")
        if not self._is_preset_fixed:
            del options["angle"]
        if not preset:
            del options["isocentre"], options["patient_position"]
        options |= self.plan.get_options()
        return self.logic.simulate(
            imager=preset or imager_file, **options, **self.host.device_options
        )

    def _select_best_angle(self, task: Task) -> None:
        best = task.data[0]
        avoided = sorted(row["angle_deg"] for row in task.data if row["is_avoided"])
        text = f"The tracking error is smallest with the kV source at {best['angle_deg']:g} degrees"
        if best["gantry_angle_deg"] is not None:
            text += f" (gantry at {best['gantry_angle_deg']:g})"
        if self._is_preset_fixed:
            self.fields["angle"].set_value(best["angle_deg"])
            text += ", which is now set under Advanced"
        self.host.add_message(
            f"{text}. Source angles to avoid: {', '.join(f'{item:g}' for item in avoided) or 'none'}. "
            f"Each is {_ANGLE_DEFINITION}."
        )
