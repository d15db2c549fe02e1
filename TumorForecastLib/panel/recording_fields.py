"""The fields that name a recording's files, which several sections have."""

from TumorForecastLib.panel import fields
from TumorForecastLib.panel.fields import FieldValue
from TumorForecastLib.panel.section import Section

_OPTION_NAMES = ("times", "geometry", "frame_rate", "line_integrals")


def add_recording_fields(section: Section, is_advanced: bool = False) -> None:
    """Add the list of paths to `section`, and the options to its Advanced group."""
    section.add_field(
        "paths",
        "Recording",
        "A file or folder as the machine saved it: XIM, HIS, DICOM, TIFF, NRRD or MHA.\n"
        "Give one for each view. For a rotating imager, give the CBCT and then each arc.",
        fields.create_path_list_field("Recording", "One file or folder on each line"),
        is_advanced,
    )
    section.add_field(
        "times",
        "Frame times",
        "A CSV with time_s, if the recording has no timestamps. "
        "For a rotating imager it may also have source_angle_deg, the kV source's angle.",
        fields.create_path_field("Frame times"),
    )
    section.add_field(
        "geometry",
        "RTK geometry",
        "An RTK geometry XML file, for a stack that has no angles",
        fields.create_path_field("RTK geometry"),
    )
    section.add_field(
        "frame_rate",
        "Recording's frame rate",
        "Needed for a recording that has neither timestamps nor a table of frame times",
        fields.create_number_field(1, 100, " Hz", decimals=3, none_text="From its times"),
    )
    section.add_field(
        "line_integrals",
        "Line integrals",
        "The frames are not counts: air is dark",
        fields.create_flag_field(),
    )


def get_recording_values(section: Section) -> tuple[list[str], dict[str, FieldValue]]:
    """Return the paths, and the options as keywords."""
    return section.fields["paths"].get_value(), section.get_values(*_OPTION_NAMES)
