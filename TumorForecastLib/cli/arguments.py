"""The commands and their options."""

import argparse
import re
from typing import Any, NoReturn

from TumorForecastLib import __version__
from TumorForecastLib.cli import fractions, live, options, planning
from TumorForecastLib.core import settings
from TumorForecastLib.core.errors import EXIT_INPUT_ERROR


class _ArgumentParser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that "--gtv-at -86,80,-9" works

    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_INPUT_ERROR, f"tumorforecast: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="tumorforecast",
        description="Forecast a lung tumour's position one second ahead from X-ray frames. Research software: it controls no beam.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, help_text: str, case_argument: str = "") -> argparse.ArgumentParser:
        command_parser = commands.add_parser(
            name, help=help_text, description=f"{help_text[0].upper()}{help_text[1:]}."
        )
        if case_argument == "--out":
            command_parser.add_argument(
                "--out", dest="case", required=True, metavar="CASE", help="the case directory"
            )
        elif case_argument:
            command_parser.add_argument("case", metavar="CASE", help="the case directory")
        command_parser.add_argument("--device", default="auto", help="auto (default), cpu or cuda")
        command_parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
        return command_parser

    command_parser = add_command("demo", "run every step on the built-in phantom", "--out")
    command_parser.add_argument("--steps", type=int, metavar="N", help="optimiser steps")
    command_parser.add_argument(
        "--sequences", type=int, metavar="N", help="test sequences in each scenario"
    )
    command_parser.add_argument(
        "--load-only", action="store_true", help="stop after its phases and GTV"
    )

    command_parser = add_command("run", "run every step, from a 4DCT to the report", "--out")
    for add_options in (
        options.add_scan_options,
        options.add_gtv_options,
        options.add_imager_options,
        options.add_condition_options,
        options.add_training_options,
        options.add_sequences_option,
        planning.add_planning_options,
    ):
        add_options(command_parser)

    command_parser = add_command(
        "inspect", "list the phases, structures, recordings and RT Plans in a directory"
    )
    options.add_scan_options(command_parser)
    command_parser.add_argument("--json", action="store_true", help="print JSON")

    options.add_scan_options(
        add_command("load", "only copy a 4DCT's sorted phases into a case", "--out")
    )
    command_parser = add_command("contour", "only set or change a case's lesions", "CASE")
    options.add_gtv_options(command_parser)
    actions = command_parser.add_mutually_exclusive_group()
    actions.add_argument("--add", action="store_true", help="keep the lesions that the case has")
    actions.add_argument("--replace", metavar="NAME", help="replace only this lesion's GTV")
    actions.add_argument("--rename", metavar="NAME", help="give this lesion the --lesion-name")
    actions.add_argument("--remove", metavar="NAME", help="move this lesion to the history")
    command_parser = add_command(
        "model", "build the MidP, the fields and the tumour's trajectory", "--out"
    )
    options.add_scan_options(command_parser, "*")
    options.add_gtv_options(command_parser)

    command_parser = add_command(
        "angles",
        "rank kV source angles by the expected tracking error and lost share",
        "CASE",
    )
    options.add_lesion_option(command_parser, "the first")
    command_parser = add_command(
        "protons", "rank gantry angles by the change in water-equivalent depth", "CASE"
    )
    options.add_lesion_option(command_parser, "the first")
    planning.add_stopping_power_option(command_parser)
    command_parser = add_command(
        "simulate", "set the imager, and save a DRR sequence with its truth", "CASE"
    )
    options.add_imager_options(command_parser)
    options.add_condition_options(command_parser)
    command_parser.add_argument(
        "--frames", type=int, metavar="N", help="(default: 30 seconds' worth)"
    )
    command_parser.add_argument(
        "--breathing", choices=settings.BREATHING, default="natural", help="(default: natural)"
    )
    command_parser.add_argument(
        "--treatment-day", action="store_true", help="add a setup error and anatomical change"
    )

    command_parser = add_command("train", "train a network for one case, or one for all of several")
    command_parser.add_argument("cases", nargs="+", metavar="CASE", help="the case directories")
    options.add_lesion_option(command_parser)
    options.add_training_options(command_parser)
    command_parser.add_argument(
        "--out", metavar="FILE", help="where to save it; needed for several cases"
    )

    command_parser = add_command(
        "forecast", "forecast from recorded frames, or from the case's DRRs", "CASE"
    )
    options.add_recording_options(command_parser)
    options.add_lesion_option(command_parser)
    options.add_checkpoint_option(command_parser, "use this network as it is")
    command_parser.add_argument("--out", metavar="FILE.csv", help="where to save the forecasts")
    command_parser.add_argument(
        "--truth", metavar="FILE.csv", help="score against time_s, x_mm, y_mm, z_mm"
    )

    live.add_serve_arguments(add_command("serve", "forecast live, over OpenIGTLink", "CASE"))
    live.add_replay_arguments(
        add_command("replay", "send a recording, or the case's DRRs, to `serve`", "CASE")
    )

    command_parser = add_command(
        "evaluate", "score the network and the baselines in every scenario", "CASE"
    )
    options.add_checkpoint_option(command_parser, "use this network as it is")
    options.add_condition_options(command_parser)
    options.add_sequences_option(command_parser)
    options.add_lesion_option(command_parser)
    command_parser.add_argument(
        "--treatment", nargs="+", metavar="CT4D", help="a second 4DCT of the same patient"
    )
    command_parser.add_argument(
        "--treatment-phase-order", nargs="+", default=[], metavar="PHASE", help="as --phase-order"
    )
    command_parser.add_argument("--treatment-set", type=int, metavar="N", help="as --set")
    options.add_gtv_options(command_parser, "treatment-")

    command_parser = add_command("report", "write the planning report and the margins", "CASE")
    planning.add_planning_options(command_parser)

    command_parser = add_command("history", "list, restore or clear replaced results", "CASE")
    actions = command_parser.add_mutually_exclusive_group()
    actions.add_argument("--restore", type=int, metavar="ID", help="make this entry current again")
    actions.add_argument("--clear", action="store_true", help="delete every entry")
    command_parser.add_argument("--json", action="store_true", help="print JSON")

    command_parser = add_command("study", "run the paper's experiment on a cohort")
    command_parser.add_argument("file", metavar="STUDY.toml", help="the study file")
    command_parser.add_argument(
        "--dry-run", action="store_true", help="only check it, and estimate the time"
    )
    command_parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run the jobs on this Dask scheduler"
    )
    fractions.add_fraction_arguments(
        add_command("fraction", "record a delivered fraction, and write its report", "CASE")
    )
    fractions.add_course_arguments(add_command("course", "compare all recorded fractions", "CASE"))
    fractions.add_locate_arguments(
        add_command("locate", "find the tumour in one image or one pair", "CASE")
    )
    command_parser = add_command("export", "write the MidP, GTV, ITV and PTVs as DICOM", "CASE")
    command_parser.add_argument(
        "--out", required=True, metavar="DIRECTORY", help="a new or empty directory"
    )
    command_parser.add_argument(
        "--reference", metavar="FILE", help="a slice of the planning scan, if it has moved"
    )
    return parser
