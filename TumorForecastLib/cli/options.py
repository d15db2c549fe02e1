"""The options that several commands share, and their conversion to the library's settings."""

import argparse
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from TumorForecastLib.core import settings
from TumorForecastLib.core.architectures import ARCHITECTURES, COMPACT
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.settings import Evaluation, Gtv, ImagerChoice, Scan, TraceFile, Training
from TumorForecastLib.geometry.presets import DEFAULT_PRESET, PRESETS

if TYPE_CHECKING:
    from TumorForecastLib.case import Case
    from TumorForecastLib.cli.output import Output


def parse_point(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.strip("()[] ").replace("\u2212", "-").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not X,Y,Z in mm") from None


def add_scan_options(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument(
        "ct4d", nargs=nargs, metavar="CT4D", help="a DICOM directory, or NRRD, NIfTI or MHA files"
    )
    parser.add_argument(
        "--phase-order",
        nargs="+",
        default=[],
        metavar="PHASE",
        help="the phases in cycle order, by the names or rows that `inspect` lists",
    )
    parser.add_argument(
        "--set", type=int, metavar="N", help="which 4DCT, if the directory holds several"
    )
    parser.add_argument(
        "--breath-hold", action="store_true", help="take a single CT, of a breath-hold or a phantom"
    )


def add_gtv_options(parser: argparse.ArgumentParser, prefix: str = "") -> None:
    group = parser.add_argument_group(
        "the GTV" + (" on the second 4DCT" if prefix else ""),
        "Repeat the options for several lesions. A single file or phase serves all of them.",
    )

    def add_option(name: str, **keywords: Any) -> None:
        group.add_argument(f"--{prefix}{name}", action="append", default=[], **keywords)

    add_option(
        "gtv", metavar="FILE|NAME", help="a mask, an RTSTRUCT or SEG file, or a structure's name"
    )
    add_option(
        "gtv-at",
        dest=f"{prefix}gtv".replace("-", "_"),
        type=parse_point,
        metavar="X,Y,Z",
        help="grow it from this point, in LPS mm",
    )
    add_option("gtv-phase", metavar="PERCENT|midp", help="the image that it was marked on")
    # The panel always has some phase selected, which must not overrule a structure's own.
    add_option("gtv-phase-fallback", help=argparse.SUPPRESS)
    add_option("gtv-name", metavar="NAME", help="the segment or structure within the file")
    if not prefix:
        add_option("lesion-name", metavar="NAME", help="its name in the results")


def add_lesion_option(parser: argparse.ArgumentParser, default_text: str = "all") -> None:
    parser.add_argument(
        "--lesion", metavar="NAME", help=f"one of several lesions (default: {default_text})"
    )


def add_imager_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the imager (what is left out stays as the case has it)")
    group.add_argument(
        "--imager",
        metavar="PRESET|FILE",
        help=f"{', '.join(PRESETS)}, or a JSON file (default: {DEFAULT_PRESET})",
    )
    group.add_argument(
        "--angle",
        type=float,
        metavar="DEG",
        help="a preset's kV source angle, not the gantry's, for a head-first supine patient: 0 is anterior, 90 the patient's left",
    )
    group.add_argument(
        "--isocentre",
        type=parse_point,
        metavar="X,Y,Z",
        help="in LPS mm (default: the centre of the lesions)",
    )
    group.add_argument(
        "--frame-rate", type=float, metavar="HZ", help="3 to 30 (default: the preset's)"
    )
    group.add_argument(
        "--plan", metavar="RTPLAN", help="take the isocentre, patient position and arcs from it"
    )
    group.add_argument(
        "--patient-position", metavar="HFS|HFP|FFS|FFP", help="(default: the plan's, or HFS)"
    )


def add_condition_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", metavar="FILE", help="a recorded breathing trace to simulate")
    parser.add_argument(
        "--trace-inhale", choices=("up", "down"), help="its signal's direction on inhale"
    )
    parser.add_argument("--trace-column", metavar="NAME", help="its column, if it has several")
    parser.add_argument(
        "--detector", choices=settings.DETECTORS, default="ideal", help="(default: ideal)"
    )


def add_recording_options(parser: argparse.ArgumentParser, nargs: str = "*") -> None:
    parser.add_argument(
        "frames",
        nargs=nargs,
        metavar="FRAMES",
        help="one stack for each view, or the consecutive parts of a rotating view's recording",
    )
    parser.add_argument(
        "--line-integrals", action="store_true", help="the frames are not counts: air is dark"
    )
    parser.add_argument(
        "--times",
        metavar="FILE.csv",
        help="each frame's time_s, and for a rotating view its source_angle_deg",
    )
    parser.add_argument(
        "--frame-rate", type=float, metavar="HZ", help="the rate of frames that have no timestamps"
    )
    parser.add_argument("--geometry", metavar="RTK.xml", help="RTK geometry XML of the frames")


def add_checkpoint_option(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("--checkpoint", metavar="FILE|starter", help=help_text)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training")
    group.add_argument(
        "--network", choices=ARCHITECTURES, default=COMPACT.name, help="(default: %(default)s)"
    )
    add_checkpoint_option(
        parser,
        "the network to fine-tune (default: starter), or scratch; --steps 0 takes it as it is",
    )
    group.add_argument("--steps", type=int, metavar="N", help="optimiser steps")
    group.add_argument("--training-frames", type=int, metavar="N", help="DRRs to train on")
    group.add_argument(
        "--crop",
        type=float,
        metavar="MM",
        help="the width of the network's field of view (default: 100 or more)",
    )
    group.add_argument(
        "--resolution", type=int, default=64, metavar="PIXELS", help="32 to 128 (default: 64)"
    )


def add_sequences_option(parser: argparse.ArgumentParser) -> None:
    default = settings.Evaluation.sequences
    parser.add_argument(
        "--sequences",
        type=int,
        default=default,
        metavar="N",
        help=f"test sequences in each scenario (default: {default})",
    )


def open_case(arguments: Namespace, output: "Output", directory: str | None = None) -> "Case":
    from TumorForecastLib.case import Case

    case = Case(directory or arguments.case, arguments.device, arguments.seed, output.write_event)
    output.write_case_path(case.folder.path)
    lesion = getattr(arguments, "lesion", None)
    return case if lesion is None else case.select_lesion(lesion)


def parse_phase_order(values: list[str]) -> list[str]:
    """Accept the phases as separate arguments, or as one with commas."""
    return [value.strip() for value in values[0].split(",")] if len(values) == 1 else values


def create_scan(arguments: Namespace) -> Scan:
    phase_order = parse_phase_order(arguments.phase_order)
    return Scan(arguments.ct4d, phase_order, arguments.set, arguments.breath_hold)


def create_gtvs(arguments: Namespace, prefix: str = "") -> list[Gtv]:
    """Return a `Gtv` for each file, structure or point, in the order of the command line."""
    sources, phases, names, fallback_phases = (
        getattr(arguments, f"{prefix}gtv{suffix}")
        for suffix in ("", "_phase", "_name", "_phase_fallback")
    )
    lesion_names = getattr(arguments, f"{prefix}lesion_name", [])
    if not sources:
        return [Gtv()] if phases or names or fallback_phases or lesion_names else []
    if len(sources) == 1 and isinstance(sources[0], str) and names:
        sources = sources * len(names)

    def broadcast(values: list[Any], gtv_count: int, option: str) -> list[Any]:
        if len(values) not in (0, 1, gtv_count):
            raise InputError(
                f"--{prefix.replace('_', '-')}{option} is given {len(values)} times for "
                f"{gtv_count} GTV(s). Give it once, or once for each."
            )
        return values if len(values) > 1 else (values or [None]) * gtv_count

    file_count = sum(isinstance(source, str) for source in sources)
    structure_names = iter(broadcast(names, file_count, "gtv-name"))
    return [
        Gtv(source, None, phase, next(structure_names), fallback_phase, lesion_name)
        if isinstance(source, str)
        else Gtv(None, source, phase, None, fallback_phase, lesion_name)
        for source, phase, fallback_phase, lesion_name in zip(
            sources,
            broadcast(phases, len(sources), "gtv-phase"),
            broadcast(fallback_phases, len(sources), "gtv-phase-fallback"),
            broadcast(lesion_names, len(sources), "lesion-name"),
            strict=True,
        )
    ]


def create_imager_choice(arguments: Namespace) -> ImagerChoice:
    return ImagerChoice(
        arguments.imager,
        arguments.angle,
        arguments.isocentre,
        arguments.frame_rate,
        arguments.plan,
        arguments.patient_position,
    )


def create_trace_file(arguments: Namespace) -> TraceFile | None:
    if not arguments.trace:
        return None
    return TraceFile(arguments.trace, arguments.trace_inhale, arguments.trace_column)


def create_training(arguments: Namespace) -> Training:
    return Training(
        arguments.network,
        arguments.steps,
        arguments.training_frames,
        arguments.crop,
        arguments.resolution,
    )


def create_evaluation(arguments: Namespace) -> Evaluation:
    return Evaluation(arguments.sequences, create_trace_file(arguments), arguments.detector)
