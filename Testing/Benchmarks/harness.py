"""The inputs, timers and result table that all benchmarks share."""

import shutil
import statistics
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from pathlib import Path

from support import extract_archive

REPOSITORY = Path(__file__).resolve().parents[2]
POPI_GTV = ("--gtv-at=-86,80,-9", "--gtv-phase", "0")
_LAUNCHER_SOURCE = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]);"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss); sys.exit(code)"
)


@dataclass(frozen=True)
class ResourceUsage:
    wall_s: float
    cpu_s: float
    memory_gb: float


def measure_process(*command, directory=None):
    """Run `command` from a minimal launcher, because a child inherits its parent's peak memory."""
    start_s = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER_SOURCE, *map(str, command)],
        capture_output=True,
        text=True,
        cwd=directory,
    )
    wall_s = time.perf_counter() - start_s
    if process.returncode:
        raise RuntimeError(process.stderr[-3000:])
    cpu_s, max_rss = map(float, process.stdout.split()[-2:])
    return ResourceUsage(wall_s, cpu_s, max_rss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def measure_call_s(function, repeat_count=1):
    """Return the median duration of `repeat_count` calls of `function`."""
    return statistics.median(timeit.repeat(function, "gc.enable()", number=1, repeat=repeat_count))


@dataclass(frozen=True)
class Harness:
    data_directory: Path
    work_directory: Path
    sequence_count: int
    device: str
    source_directory: Path = REPOSITORY
    """The source tree whose command line is run."""

    def write_row(self, title, result):
        line = f"| {title} | {result} |"
        print(line, flush=True)
        with (self.work_directory / "results.md").open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def run_command(self, *arguments):
        """Run `tumorforecast` with `arguments`, and return its `ResourceUsage`."""
        command = (sys.executable, "-m", "TumorForecastLib", *arguments, "--device", self.device)
        return measure_process(*command, directory=self.source_directory)

    def reset_directory(self, name):
        """Delete `name` from the work directory, and return its path."""
        shutil.rmtree(self.work_directory / name, ignore_errors=True)
        return self.work_directory / name

    def unpack_archive(self, relative_path):
        directory = self.work_directory / Path(relative_path).parent.name
        if not directory.exists():
            extract_archive(self.data_directory / relative_path, directory)
        return directory

    @property
    def popi_directory(self):
        return self.unpack_archive("popi/4dct.tar.xz")

    def create_popi_case(self, name, imager="ap"):
        from TumorForecastLib import Case, Gtv, ImagerChoice, Simulation

        case = Case(self.work_directory / name, self.device)
        case.model(self.popi_directory, Gtv(point_mm=(-86, 80, -9), phase=0))
        case.simulate(ImagerChoice(imager), Simulation(frames=40))
        return case
