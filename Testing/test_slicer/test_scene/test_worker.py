"""The worker process that is kept between steps."""

import pytest

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.scene.runner import Task


def run_command(*arguments):
    """Return the finished task, and the process that ran it."""
    task = Task([arguments], lambda event: None)
    process = task.worker.process
    return task.wait(), process


def test_worker_survives_refusals_and_follows_the_working_directory(case, monkeypatch):
    task, first_process = run_command("--help")
    assert "usage: tumorforecast" in task.text
    with pytest.raises(InputError, match="invalid choice: 'fly'"):
        run_command("fly")
    with pytest.raises(InputError, match=r"^the following arguments are required: CASE"):
        run_command("history")
    monkeypatch.chdir(case.folder.path.parent)
    task, process = run_command("history", case.folder.path.name)
    assert process is first_process
    assert task.case_path == str(case.folder.path)


def test_worker_that_died_while_idle_is_replaced():
    _, first_process = run_command("--version")
    first_process.kill()
    first_process.wait()
    task, process = run_command("--version")
    assert process is not first_process and task.text[0].isdigit()


def test_interrupted_wait_ends_the_worker_and_frees_the_logic(logic, case):
    def interrupt(event):
        raise KeyboardInterrupt

    logic.open_case(case.folder.path)
    listener = logic.listener
    logic.asynchronous = True
    task = logic.train(steps=5000)
    process = task.worker.process
    logic.listener = interrupt
    with pytest.raises(KeyboardInterrupt):
        task.wait()
    assert process.wait(timeout=30) == 130
    logic.listener = listener
    assert logic.sync().wait().error is None
