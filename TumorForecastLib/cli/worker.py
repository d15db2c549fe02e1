"""A process that runs one command after another for Slicer, and so imports torch only once.

Each line of stdin is a JSON request with `arguments` and `directory`. Each line of stdout is a
JSON message, and the last one of a command has its `exit_code`. Closing stdin ends the process at
once, which is how the parent cancels a command.
"""

import gc
import importlib
import json
import os
import sys
import threading
from contextlib import chdir
from queue import Empty, SimpleQueue
from typing import NoReturn

from TumorForecastLib.cli import main
from TumorForecastLib.cli.thread_pools import configure_thread_pools
from TumorForecastLib.core.errors import EXIT_INTERRUPTED

_IDLE_TIMEOUT_S = 0.2


def serve_requests() -> NoReturn:
    """Run the requested commands. An unexpected exception ends the process with its traceback."""
    configure_thread_pools()
    requests = _start_request_reader()
    while True:
        try:
            line = requests.get(timeout=_IDLE_TIMEOUT_S)
        except Empty:
            _prepare_for_next_command()
            line = requests.get()
        request = json.loads(line)
        with chdir(request["directory"]):
            exit_code = _run_command(request["arguments"])
        sys.stderr.flush()
        print(json.dumps({"exit_code": exit_code}), flush=True)


def _start_request_reader() -> SimpleQueue[bytes]:
    # On Windows, a thread that blocks on stdin itself stalls the loading of numpy's libraries.
    stdin = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: SimpleQueue[bytes] = SimpleQueue()

    def read_requests() -> None:
        for line in stdin:
            requests.put(line)
        os._exit(EXIT_INTERRUPTED)  # every write to a case is safe against a kill

    threading.Thread(target=read_requests, daemon=True).start()
    return requests


def _run_command(arguments: list[str]) -> int:
    from TumorForecastLib.cli.output import WorkerOutput  # numpy, after `configure_thread_pools`

    try:
        return main(arguments, WorkerOutput())
    except SystemExit as exit_request:  # argparse, for --help and invalid arguments
        return int(exit_request.code or 0)


def _prepare_for_next_command() -> None:
    """Import the steps, and free the last command's arrays, mapped files and GPU memory."""
    import torch

    importlib.import_module("TumorForecastLib.case")
    gc.collect()
    torch.cuda.empty_cache()
