"""The commands `serve` and `replay`."""

import gc
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

from TumorForecastLib.cli import options
from TumorForecastLib.server.updates import DEFAULT_HOST, DEFAULT_PORT

if TYPE_CHECKING:
    from TumorForecastLib.cli.output import Output


def add_serve_arguments(parser: ArgumentParser) -> None:
    _add_address_options(parser, "the address to listen on; OpenIGTLink has no authentication")
    parser.add_argument(
        "--latency",
        type=float,
        metavar="S",
        help="the time from a frame to its forecast position, up to 1 (default: the report's)",
    )
    options.add_lesion_option(parser)
    options.add_checkpoint_option(parser, "use this network as it is")
    parser.add_argument(
        "--line-integrals", action="store_true", help="the frames are not counts: air is dark"
    )
    parser.add_argument(
        "--record", metavar="DIRECTORY", help="save the frames there, for `fraction` and `replay`"
    )
    parser.add_argument("--preview", metavar="FILE", help=SUPPRESS)


def add_replay_arguments(parser: ArgumentParser) -> None:
    options.add_recording_options(parser)
    _add_address_options(parser, "the server's address")


def run_serve(arguments: Namespace, output: "Output") -> None:
    server = options.open_case(arguments, output).serve(
        arguments.port,
        arguments.host,
        arguments.latency,
        arguments.checkpoint,
        arguments.line_integrals,
        arguments.record,
        lambda update: output.write_update(update.to_json()),
        arguments.preview,
    )
    # A full garbage collection of torch's objects takes longer than a frame period.
    gc.freeze()
    try:
        with server, suppress(KeyboardInterrupt):
            server.wait()
    finally:
        gc.unfreeze()
    output.write_result(f"Stopped. {server.counts.format_text()}.")


def run_replay(arguments: Namespace, output: "Output") -> None:
    from TumorForecastLib.server.replay import format_replay_summary

    frames = options.open_case(arguments, output).replay(
        arguments.frames,
        arguments.port,
        arguments.host,
        arguments.line_integrals,
        arguments.times,
        arguments.frame_rate,
        arguments.geometry,
    )
    output.write_result(format_replay_summary(frames))


def _add_address_options(parser: ArgumentParser, host_help: str) -> None:
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, metavar="N", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--host",
        default=DEFAULT_HOST,
        metavar="ADDRESS",
        help=f"{host_help} (default: %(default)s)",
    )
