"""What an app's log and a command's output have in common."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

import msgspec

from glac.errors import GlacError
from glac.shapes import LogLine, LogQuery, Written
from glac.streams import LogStream
from glac.transport import Time, Transport

BATCH_BYTES = 2 * 2**20
# A batch bears a key that makes a repeat harmless, so a brief outage is waited out.
RETRY_DELAYS = (0.2, 1, 2, 4, 8)
MAX_ERRORS = 100


class Log:
    def __init__(self, transport: Transport, path: str) -> None:
        self._transport, self._log_path = transport, path

    def logs(self, *, follow: bool = False, **query: Unpack[LogQuery]) -> LogStream:
        """Its lines in time order. A follow with no `since`, `cursor` or `tail` starts now."""
        return LogStream(self._transport, self._log_path, query, follow=follow)

    def write(self, lines: str | LogLine | Iterable[str | LogLine]) -> Written:
        """Stores lines, each once. A string is a message. A bad line is named, and the rest are kept."""
        total, sent = Written(accepted=0, dropped=0, reasons={}, errors=[]), 0
        for batch in _batches([lines] if isinstance(lines, str | Mapping) else lines):
            add(total, self.write_ndjson(b"\n".join(batch)), first_line=sent + 1)
            sent += len(batch)
        return total

    def write_ndjson(self, body: bytes) -> Written:
        headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": uuid.uuid4().hex}
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                response = self._transport.open("POST", self._log_path, None, body, headers)
                return {"reasons": {}, "errors": []} | self._transport.json(response)
            except GlacError as error:
                if not error.passing or (delay := next(delays, None)) is None:
                    raise
                time.sleep(delay)

    def delete_logs(self, *, before: Time) -> str:
        """Deletes the lines before a time, for good. Returns that time."""
        return self._transport.call("DELETE", self._log_path, {"before": before})["deleted_before"]


def add(total: Written, part: Written, *, first_line: int) -> None:
    """Counts in a batch, whose own first line has this number in the whole."""
    total["accepted"] += part["accepted"]
    total["dropped"] += part["dropped"]
    for reason, count in part["reasons"].items():
        total["reasons"][reason] = total["reasons"].get(reason, 0) + count
    for error in part["errors"][: MAX_ERRORS - len(total["errors"])]:
        total["errors"].append({"line": error["line"] + first_line - 1, "message": error["message"]})


def _batches(lines: Iterable[Any]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for line in lines:
        fields = {"message": line} if isinstance(line, str) else line
        try:
            encoded = msgspec.json.encode(fields)
        except UnicodeEncodeError:
            # A lone surrogate, which the server replaces.
            encoded = json.dumps(fields, default=str).encode()
        batch.append(encoded)
        if (size := size + len(encoded) + 8) >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
