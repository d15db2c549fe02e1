"""One client's TCP connection: whole messages in, and replies out without blocking."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.openigtlink import HEADER_BYTES, Header, MessageError, decode_header

MAX_PORT = 65_535
MESSAGE_TIMEOUT_S = 10.0
"""From a message's first byte to its last."""
_SEND_BUFFER_BYTES = 8192
"""Small, so that few outdated replies can wait in the operating system for a slow reader."""


def open_listening_socket(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda item: item[0] != socket.AF_INET)
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Stop the other server, or give "
            "another `port`. `host` must be an address of this computer."
        ) from error


def format_listening_message(listening_socket: socket.socket) -> str:
    address, port, *_ = listening_socket.getsockname()
    is_loopback = ipaddress.ip_address(address).is_loopback
    peers = "any program on this computer" if is_loopback else "anyone who can reach this address"
    return (
        f"Listening on {address}, port {port}. OpenIGTLink has no authentication or encryption: "
        f"{peers} can send frames and read positions."
    )


class Connection:
    """Uses the socket directly, because asyncio's streams copy a frame three times."""

    def __init__(self, client: socket.socket, name: str, log_line: Callable[[str], None]) -> None:
        self.name = name
        self._socket = client
        self._log_line = log_line
        self._loop = asyncio.get_running_loop()
        self._backlog: asyncio.Task[None] | None = None

    def configure_socket(self) -> None:
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    async def read_message(self) -> tuple[Header, memoryview] | None:
        """Return a header with its body, or None if the client has stopped sending.

        Raises:
            MessageError: The start of the next message cannot be found.
        """
        if not (first_byte := await self._loop.sock_recv(self._socket, 1)):
            return None
        try:
            async with asyncio.timeout(MESSAGE_TIMEOUT_S):
                header = decode_header(first_byte + await self._read_bytes(HEADER_BYTES - 1))
                return header, await self._read_bytes(header.body_bytes)
        except TimeoutError:
            raise MessageError(f"a message was incomplete after {MESSAGE_TIMEOUT_S:g} s") from None

    def send_reply(self, reply: bytes, lost_reply: bytes) -> None:
        """Send `reply`. A client that has stopped reading gets one `lost_reply`, and no more."""
        if self._backlog is not None and not self._backlog.done():
            return
        try:
            sent_bytes = self._socket.send(reply)
        except BlockingIOError:
            sent_bytes = 0
        except OSError:  # `read_message` reports the disconnection.
            return
        if sent_bytes < len(reply):
            self._backlog = asyncio.create_task(self._send_backlog(reply[sent_bytes:] + lost_reply))
            self._log_line(f"Client {self.name} is not reading. It gets no replies until it does.")

    async def close(self) -> None:
        with self._socket:
            if self._backlog is not None and self._backlog.cancel():
                await asyncio.wait([self._backlog])

    async def _read_bytes(self, byte_count: int) -> memoryview:
        buffer = np.empty(byte_count, np.uint8).data
        offset = 0
        while offset < byte_count:
            if not (count := await self._loop.sock_recv_into(self._socket, buffer[offset:])):
                raise MessageError("it disconnected in the middle of a message")
            offset += count
        return buffer.toreadonly()

    async def _send_backlog(self, data: bytes) -> None:
        with suppress(OSError):
            await self._loop.sock_sendall(self._socket, data)
