"""A client's connection, as the standard streams and the signals of the process that executes its command."""

import io
import json
import os
import queue
import signal
import socket
import sys
import threading
import time
from binascii import b2a_base64
from collections.abc import Buffer
from contextlib import suppress

from tidegate.scheduler.remote.frames import Frame, encode_frame

_MAX_FRAME_BYTES = 8 << 20
_MAX_WRITE_BYTES = 1 << 18
_REQUEST_TIMEOUT_SECONDS = 10.0


class ClientConnection:
    def __init__(self, connection: socket.socket) -> None:
        self.input_lines: queue.Queue[str] = queue.Queue(maxsize=1)
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._send_lock = threading.Lock()
        connection.settimeout(_REQUEST_TIMEOUT_SECONDS)

    def read_frame(self) -> Frame:
        """Return the next frame. End this process if the client has disconnected."""
        try:
            return dict(json.loads(self._lines.readline(_MAX_FRAME_BYTES)))
        except OSError, ValueError, TypeError:
            os._exit(0)

    def send_frame(self, frame: Frame) -> None:
        """Send `frame` whole, even during an interrupt. End this process if the client has disconnected."""
        line = encode_frame(frame)
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with self._send_lock:
                self._connection.sendall(line)
        except OSError:
            os._exit(0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def start_threads(self, keep_alive_seconds: float) -> None:
        """Start receiving the client's input and sending keep-alives."""
        self._connection.settimeout(None)
        threading.Thread(target=self._receive_input, daemon=True).start()
        threading.Thread(target=self._send_keep_alives, args=(keep_alive_seconds,), daemon=True).start()

    def replace_standard_streams(self, terminals: list[str], encoding: str) -> None:
        """Replace this process's streams with the client's. Those named in `terminals` report that they are one."""
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClientStream(self, "stdin", terminals)), "utf-8", "replace")
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(io.BufferedWriter(_ClientStream(self, name, terminals)), encoding, "backslashreplace")
            for name in ("stdout", "stderr")
        )

    def _receive_input(self) -> None:
        while True:
            match self.read_frame():
                case {"interrupt": True}:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                case {"line": str(line)}:
                    with suppress(queue.Full):
                        self.input_lines.put_nowait(line)

    def _send_keep_alives(self, interval_seconds: float) -> None:
        while True:
            self.send_frame({})
            time.sleep(interval_seconds)


class _ClientStream(io.RawIOBase):
    def __init__(self, client: ClientConnection, name: str, terminals: list[str]) -> None:
        self._client = client
        self._name = name
        self._is_terminal = name in terminals

    def isatty(self) -> bool:
        return self._is_terminal

    def readable(self) -> bool:
        return self._name == "stdin"

    def writable(self) -> bool:
        return self._name != "stdin"

    def readinto(self, buffer: Buffer) -> int:
        self._client.send_frame({"read_line": True})
        view = memoryview(buffer)
        data = self._client.input_lines.get().encode(errors="replace")[: len(view)]
        view[: len(data)] = data
        return len(data)

    def write(self, buffer: Buffer) -> int:
        data = memoryview(buffer)[:_MAX_WRITE_BYTES]
        self._client.send_frame({self._name: b2a_base64(data, newline=False).decode()})
        return len(data)
