"""An OpenIGTLink client on the loopback address, whose messages pyigtl packs and unpacks."""

import socket
import time
from dataclasses import dataclass

import numpy as np
import pyigtl

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 60
"""Only a failing test waits this long."""
RAS_TO_LPS = np.array([-1, -1, 1])


@dataclass(frozen=True)
class Reply:
    status: str
    now_mm: np.ndarray | None = None
    forecast_mm: np.ndarray | None = None
    """In LPS, as is `now_mm`."""


def pack_image(pixels, timestamp_s, device_name, **metadata):
    return create_image(pixels, timestamp_s, device_name, **metadata).pack()


def create_image(pixels, timestamp_s, device_name, **metadata):
    message = pyigtl.ImageMessage(pixels[None], timestamp=timestamp_s, device_name=device_name)
    message.metadata = {key: str(value) for key, value in metadata.items()}
    message.header_version = 2 if metadata else 1
    return message


def read_message(stream):
    """Return the next message of a binary `stream`, or None at its end."""
    if not (data := stream.read(pyigtl.MessageBase.IGTL_HEADER_SIZE)):
        return None
    header = pyigtl.MessageBase.parse_header(data)
    message = pyigtl.MessageBase.create_message(header["message_type"])
    message.unpack(header, stream.read(header["body_size"]))
    return message


def wait_until(predicate):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline_s, f"The condition was false for {TIMEOUT_S} s."
        time.sleep(0.002)


class Client:
    def __init__(self, port, receive_buffer_bytes=None):
        self.socket = socket.socket()
        self.socket.settimeout(TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)
        self.socket.connect((LOOPBACK, port))
        self.stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.stream.close()
        self.socket.close()

    def send_bytes(self, data):
        self.socket.sendall(data)

    def read_message(self):
        try:
            return read_message(self.stream)
        except ConnectionResetError:
            return None

    def read_reply(self, timestamp_s, suffix=""):
        """Return one lesion's reply to the frame at `timestamp_s`, and skip all before it."""
        while True:
            message = self.read_message()
            assert message is not None, "The server has closed the connection."
            is_status = message.device_name == f"TumorStatus{suffix}"
            if is_status and abs(message.timestamp - timestamp_s) < 1e-6:
                break
        if message.string != "ok":
            return Reply(message.string)
        positions_mm = []
        for name in ("TumorNow", "TumorForecast"):
            transform = self.read_message()
            assert transform.device_name == name + suffix
            assert transform.timestamp == message.timestamp
            assert np.array_equal(transform.matrix[:3, :3], np.eye(3))
            positions_mm.append(transform.matrix[:3, 3] * RAS_TO_LPS)
        return Reply(message.string, *positions_mm)

    def exchange_frame(self, pixels, timestamp_s, device_name, **metadata):
        self.send_bytes(pack_image(pixels, timestamp_s, device_name, **metadata))
        return self.read_reply(timestamp_s)
