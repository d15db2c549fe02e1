"""`serve` and `replay` with the real tracker, through `Case` and the command line."""

import socket

import numpy as np
import pytest
from support.live import LOOPBACK, Client

from TumorForecastLib import Case, InputError
from TumorForecastLib.cli import main
from TumorForecastLib.cli.output import Terminal
from TumorForecastLib.io.projections.recording import open_stack, write_stack
from TumorForecastLib.server import live_server, replay
from TumorForecastLib.server.updates import LiveUpdate
from TumorForecastLib.storage import results

FRAME_COUNT = 22


@pytest.fixture(scope="module")
def frames(finished_case):
    stack = open_stack(finished_case / "drr/view1.nrrd")
    return np.array([stack.read_pixels(index) for index in range(FRAME_COUNT)])


@pytest.fixture
def reserved_socket():
    with socket.socket() as reserved:
        reserved.bind((LOOPBACK, 0))
        yield reserved


def test_replies_and_recording_match_forecast(finished_case, frames, tmp_path):
    events = []
    case = Case(finished_case, "cpu", listener=events.append)
    with case.serve(0, latency_s=0.3, record=tmp_path) as server, Client(server.port) as client:
        replies = [
            client.exchange_frame(frame, 1_800_000_000.5 + index / 5, "AP")
            for index, frame in enumerate(frames)
        ]
    assert events[0].message.startswith(f"Listening on 127.0.0.1, port {server.port}.")
    assert "no authentication" in events[0].message
    assert replies[-1].status == "ok"
    truth_mm = results.read_truth(case.folder).positions_mm
    assert replies[-1].now_mm[[0, 2]] == pytest.approx(truth_mm[FRAME_COUNT - 1, [0, 2]], abs=1)

    recorded_path = tmp_path / "feed001-1.igtl"
    recording = open_stack(recorded_path)
    assert recording.time_s.tolist() == [index / 5 for index in range(FRAME_COUNT)]
    assert np.array_equal([recording.read_pixels(index) for index in range(FRAME_COUNT)], frames)
    for reply, forecast in zip(replies, case.forecast(recorded_path), strict=True):
        assert reply.status == forecast.status
        if reply.status == "ok":
            assert reply.now_mm == pytest.approx(forecast.positions_mm[0], abs=0.001)
            assert reply.forecast_mm == pytest.approx(forecast.positions_mm[1:3].mean(0), abs=0.001)


def test_commands_replay_a_file_and_stop_on_interrupt(
    finished_case, frames, tmp_path, monkeypatch, capsys
):
    path = tmp_path / "frames.nrrd"
    write_stack(frames[:4], np.array([-0.2, 0, 0.2, 120]), np.ones(2), path)
    monkeypatch.setattr(replay, "MAX_PAUSE_S", 0.2)
    updates = []
    output = Terminal()
    output.write_update = lambda data: updates.append(LiveUpdate.from_json(data))

    def replay_and_interrupt(server):
        monkeypatch.setattr(live_server.LiveServer, "wait", wait)
        assert main(["replay", str(finished_case), str(path), f"--port={server.port}"]) == 0
        raise KeyboardInterrupt

    wait = live_server.LiveServer.wait
    monkeypatch.setattr(live_server.LiveServer, "wait", replay_and_interrupt)
    assert main(["serve", str(finished_case), "--port=0", f"--record={tmp_path}"], output) == 0
    text = capsys.readouterr().out
    assert "Sent 4 frames: " in text
    assert "Stopped. 4 frames received" in text
    assert [item.reason for item in updates[-1].forecasts.values()] == ["no_frames"]
    assert open_stack(tmp_path / "feed001-1.igtl").time_s.tolist() == [0, 0.2, 0.4, 120.2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"port": 70_000}, "`port` is 70000"),
        ({"host": None}, "`host`"),
        ({"latency_s": 1.5}, "`latency_s` is 1.5"),
        ({"listener": 3}, "`listener`"),
        ({"record": "drr"}, "part of a case"),
        ({"record": "../notes.txt"}, "not a writable directory"),
        ({"preview": "../notes.txt"}, "not a live preview"),
    ],
)
def test_invalid_options_are_refused(case, options, message):
    (case.folder.path.parent / "notes.txt").write_text("notes")
    paths = {key: case.folder / options[key] for key in {"record", "preview"} & options.keys()}
    with pytest.raises(InputError, match=message):
        case.serve(**{"port": 0} | options | paths)


def test_port_in_use_is_refused(cli, finished_case, reserved_socket):
    reserved_socket.listen()
    code, text = cli("serve", finished_case, "--port", reserved_socket.getsockname()[1])
    assert code == 2
    assert "another --port" in text


def test_replay_without_a_server_is_refused(cli, finished_case, reserved_socket, monkeypatch):
    monkeypatch.setattr(replay, "CONNECT_TIMEOUT_S", 0)
    code, text = cli("replay", finished_case, "--port", reserved_socket.getsockname()[1])
    assert code == 2
    assert "Start `tumorforecast serve`" in text
