"""The command line. It imports torch only for the commands that need it."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from TumorForecastLib.cli.thread_pools import configure_thread_pools

if TYPE_CHECKING:
    from TumorForecastLib.cli.output import Output


def main(argv: Sequence[str] | None = None, output: "Output | None" = None) -> int:
    """Run one command, and return its exit code."""
    configure_thread_pools()  # before anything imports numpy
    from TumorForecastLib.cli.arguments import build_parser

    arguments = build_parser().parse_args(list(sys.argv[1:] if argv is None else argv))
    from TumorForecastLib.cli.commands import COMMANDS
    from TumorForecastLib.cli.errors import format_error
    from TumorForecastLib.cli.output import Terminal
    from TumorForecastLib.core.errors import EXIT_INPUT_ERROR, EXIT_INTERRUPTED

    output = output or Terminal()
    try:
        COMMANDS[arguments.command](arguments, output)
    except KeyboardInterrupt:
        output.write_error("Stopped. Finished steps are kept: run the same command to resume.")
        return EXIT_INTERRUPTED
    except Exception as error:
        if (message := format_error(error)) is None:
            raise
        output.write_error(message)
        return EXIT_INPUT_ERROR
    return 0
