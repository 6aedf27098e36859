"""Sends a command's output to its session, in the background."""

import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass

import msgspec

from telemetry.node.shipping.docker_stream import MAX_LINE_BYTES
from telemetry.node.shipping.entries import GAP_MESSAGES, to_stamp
from telemetry.run.access import Access
from telemetry.run.api import CallFailed, post

# Past this, a command waits for a Core that is taking lines, and loses lines to one that is not.
MAX_WAITING_BYTES = 32 * 2**20
# What a line adds to a request, apart from its text.
LINE_OVERHEAD = 72
BATCH_BYTES = 2 * 2**20
PAUSE_SECONDS = 0.25
CALL_SECONDS = 15
# How long an ended command waits for a Core that takes nothing.
PATIENCE_SECONDS = 5


@dataclass
class _Chunk:
    """Whole lines that were read at one moment, without the last newline."""

    at: int
    stream: str
    text: bytes

    @property
    def lines(self) -> int:
        return self.text.count(b"\n") + 1

    def encode(self) -> bytes:
        ts, lines = to_stamp(self.at), self.text.decode(errors="replace").split("\n")
        outputs = [_Output(ts, self.stream, line.rstrip("\r")) for line in lines]
        return msgspec.json.Encoder().encode_lines(outputs)


@dataclass
class _Gap:
    since: int
    until: int = 0
    lines: int = 0

    def encode(self) -> bytes:
        span = {"ts": to_stamp(self.since), "since": to_stamp(self.since), "until": to_stamp(self.until)}
        fields = {"kind": "platform", "event": "logs.gap", "reason": "buffer_full", "lines": self.lines}
        return msgspec.json.encode(span | fields | {"message": GAP_MESSAGES["buffer_full"]}) + b"\n"


class _Output(msgspec.Struct, gc=False):
    ts: str
    stream: str
    message: str


class Uploader:
    def __init__(self, token: Access, session_id: str) -> None:
        self._token, self._path = token, f"/v1/sandboxes/{session_id}/exec/exe-start/output"
        self._partial: dict[str, bytes] = {}
        # Guards the rest.
        self._changed = threading.Condition()
        self._waiting: deque[_Chunk | _Gap] = deque()
        self._waiting_bytes = self._lines_in_flight = self._lines_refused = 0
        self._failure: CallFailed | None = None
        self._progress_at = time.monotonic()
        self._finishing = threading.Event()
        threading.Thread(target=self._send_all, daemon=True).start()

    def feed(self, stream: str, data: bytes) -> None:
        whole, newline, rest = data.rpartition(b"\n")
        begun = self._partial.get(stream, b"")[:MAX_LINE_BYTES]
        self._partial[stream] = rest if newline else begun + rest
        if newline:
            self._queue(_Chunk(time.time_ns(), stream, begun + whole))

    def finish(self) -> str:
        """Waits for as long as Core takes lines. Returns a sentence if some were left."""
        for stream, rest in self._partial.items():
            if rest:
                self._queue(_Chunk(time.time_ns(), stream, rest))
        self._finishing.set()
        with self._changed:
            self._progress_at = time.monotonic()
            while self._waiting or self._lines_in_flight:
                patience = PATIENCE_SECONDS if self._failure else CALL_SECONDS
                if not self._changed.wait(self._progress_at + patience - time.monotonic()):
                    break
            left = self._lines_refused + self._lines_in_flight + sum(item.lines for item in self._waiting)
            return f"{left:,} lines were not stored: {self._failure or 'Core is too slow'}" if left else ""

    def _queue(self, chunk: _Chunk) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting_bytes < MAX_WAITING_BYTES or self._failure)
            if self._waiting_bytes < MAX_WAITING_BYTES:
                self._waiting.append(chunk)
                self._waiting_bytes += _weight(chunk)
            else:
                if not isinstance(gap := self._waiting[-1], _Gap):
                    self._waiting.append(gap := _Gap(chunk.at))
                gap.until, gap.lines = chunk.at, gap.lines + chunk.lines
            self._changed.notify_all()

    def _send_all(self) -> None:
        while True:
            batch, size = self._take()
            self._send(b"".join(item.encode() for item in batch))
            if size < BATCH_BYTES:
                self._finishing.wait(PAUSE_SECONDS)

    def _take(self) -> tuple[list[_Chunk | _Gap], int]:
        batch, size = [], 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            while self._waiting and size < BATCH_BYTES:
                batch.append(item := self._waiting.popleft())
                self._lines_in_flight += item.lines
                if isinstance(item, _Chunk):
                    self._waiting_bytes -= _weight(item)
                    size += len(item.text) + LINE_OVERHEAD * item.lines
            self._changed.notify_all()
        return batch, size

    def _send(self, body: bytes) -> None:
        headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": uuid.uuid4().hex}
        while True:
            try:
                post(self._token, self._path, body, timeout=CALL_SECONDS, headers=headers)
                failure = None
            except CallFailed as error:
                failure = error
            with self._changed:
                self._failure = failure
                if failure is None or not failure.passing:
                    self._lines_refused += self._lines_in_flight if failure else 0
                    self._lines_in_flight, self._progress_at = 0, time.monotonic()
                    self._changed.notify_all()
                    return
                self._changed.notify_all()
            time.sleep(1)


def _weight(chunk: _Chunk) -> int:
    """About the memory that it takes."""
    return len(chunk.text) + 200
