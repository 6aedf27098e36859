"""A bounded queue of entries on disk.

Entries are appended to segment files, and a segment is deleted once Core has all of it. An entry carries
its source's read position, so lines and position are saved together or not at all. The positions that
deleted segments held live on in the state file.
"""

import asyncio
import os
import struct
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from telemetry.node.shipping.entries import FORGET, Entry

FORMAT_VERSION = 1
# Also about the most that one shipment carries.
SEGMENT_BYTES = 2**20
_HEADER = struct.Struct("<II")  # length, CRC-32
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class _State(msgspec.Struct):
    version: int
    id: uuid.UUID
    born: int
    positions: dict[str, bytes]


@dataclass
class _Segment:
    path: Path
    size: int = 0
    last_offset: int = 0


class Spool:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._limit = folder, limit_bytes
        self._segment_bytes = min(SEGMENT_BYTES, limit_bytes // 8)
        self._segments: list[_Segment] = []
        # The last segment's descriptor, while entries are appended to it.
        self._file: int | None = None
        # How much of the first segment Core has.
        self._confirmed = 0
        self._offset = 0
        self.filled = asyncio.Event()

        if (folder / "state").exists():
            self._state = msgspec.msgpack.decode((folder / "state").read_bytes(), type=_State)
        else:
            self._state = _State(FORMAT_VERSION, uuid.uuid4(), time.time_ns(), {})
            self._save_state()
        if self._state.version > FORMAT_VERSION:
            raise ValueError(f"{folder} was written by a later version of Sandscope.")
        self.id, self.born, self.positions = self._state.id, self._state.born, self._state.positions
        for path in sorted(folder.glob("*.segment")):
            self._recover(path)

    @property
    def unsent_bytes(self) -> int:
        return sum(segment.size for segment in self._segments) - self._confirmed

    def append(self, entry: Entry) -> None:
        """Raises OSError, and changes nothing, if the disk will not take it."""
        # By the clock, so that a folder restored from a backup does not repeat offsets that Core has seen.
        entry.offset = self._offset = max(self._offset + 1, time.time_ns())
        if self._file is not None and self._segments[-1].size >= self._segment_bytes:
            self._seal()
        if self._file is None:
            path = self._folder / f"{entry.offset:020}.segment"
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            self._segments.append(_Segment(path))
        segment, record = self._segments[-1], _record(entry)
        if os.pwrite(self._file, record, segment.size) < len(record):
            raise OSError("The disk is full.")
        segment.size += len(record)
        segment.last_offset = entry.offset
        self._note_position(entry)
        self.filled.set()
        if segment.size == len(record):
            # The entry is stored whether or not there is room to rewrite others.
            with suppress(OSError):
                self._shrink()

    def _shrink(self) -> None:
        """Turns old lines into gaps until the spool fits its limit.

        The first segment is spared: part of it may be on its way to Core, and must not be counted as lost.
        """
        while len(self._segments) > 3 and self.unsent_bytes > self._limit:
            older, newer = self._segments[1:3]
            entries = _read(older.path)[0] + _read(newer.path)[0]
            records = b"".join(map(_record, _squeeze(entries, self._segment_bytes)))
            _replace(older.path, records)
            older.size, older.last_offset = len(records), max(older.last_offset, newer.last_offset)
            del self._segments[2]
            newer.path.unlink()

    async def oldest(self) -> tuple[list[Entry], int]:
        """The next entries to send, and the receipt that `confirm` takes for them."""
        first = self._segments[0]
        entries, size = _read(first.path, self._confirmed, first.size)
        # If a power cut took back what Core already has, the readers would rewind and send it again.
        await asyncio.to_thread(_sync, first.path)
        # A damaged rest cannot be sent, and must not hold up the segments behind it.
        return entries, size if entries else first.size - self._confirmed

    def confirm(self, receipt: int) -> None:
        self._confirmed += receipt
        if len(self._segments) > 1:
            self.tidy()

    def tidy(self) -> None:
        """Deletes the first segment, if Core has all of it."""
        if self._segments and self._confirmed == self._segments[0].size:
            if len(self._segments) == 1:
                self._seal()
            elif self._file is not None:
                os.fsync(self._file)
            self._save_state()
            self._segments.pop(0).path.unlink()
            self._confirmed = 0

    def _seal(self) -> None:
        if self._file is not None:
            os.fsync(self._file)
            os.close(self._file)
            self._file = None

    def _save_state(self) -> None:
        _replace(self._folder / "state", msgspec.msgpack.encode(self._state))

    def _note_position(self, entry: Entry) -> None:
        if entry.position == FORGET:
            self.positions.pop(entry.source, None)
        elif entry.position is not None:
            self.positions[entry.source] = entry.position

    def _recover(self, path: Path) -> None:
        entries, size = _read(path)
        # The second case is a segment that was merged into the one before it, just before a crash.
        if not entries or entries[-1].offset <= self._offset:
            path.unlink()
            return
        for entry in entries:
            self._note_position(entry)
        self._offset = entries[-1].offset
        self._segments.append(_Segment(path, size, self._offset))


def _record(entry: Entry) -> bytes:
    body = msgspec.msgpack.encode(entry)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def _read(path: Path, start: int = 0, end: int | None = None) -> tuple[list[Entry], int]:
    """The whole entries in a part of a file, and how many bytes they take. A torn write ends it."""
    with path.open("rb") as file:
        file.seek(start)
        data = memoryview(file.read(-1 if end is None else end - start))
    entries, at = [], 0
    while at + _HEADER.size < len(data):
        length, checksum = _HEADER.unpack_from(data, at)
        body = data[at + _HEADER.size : at + _HEADER.size + length]
        if not length or zlib.crc32(body) != checksum:
            break
        entries.append(_decode_entry(body))
        at += _HEADER.size + length
    return entries, at


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name("draft")
    draft.touch(0o600)
    draft.write_bytes(data)
    _sync(draft)
    draft.replace(path)


def _squeeze(entries: list[Entry], room: int) -> list[Entry]:
    """Gives up the lines of the loudest sources first, so a flood does not cost quiet ones theirs."""
    sizes: Counter[str] = Counter()
    for entry in entries:
        sizes[entry.source] += len(_record(entry))
    total, dropped = sizes.total(), set()
    for source, size in sizes.most_common():
        if total <= room:
            break
        dropped.add(source)
        total -= size
    gaps = [_as_gap(entry for entry in entries if entry.source == source) for source in dropped]
    kept = [entry for entry in entries if entry.source not in dropped]
    return sorted(kept + gaps, key=lambda entry: entry.offset)


def _as_gap(entries: Iterable[Entry]) -> Entry:
    """One entry that stands for all of these, without their lines."""
    merged = Entry(source="")
    for entry in entries:
        merged.source, merged.offset = entry.source, entry.offset
        if entry.position is not None:
            merged.position = entry.position
        if entry.problem is not None:
            merged.problem = entry.problem
        if entry.lines or entry.gap:
            merged.since = min(merged.since, entry.since) if merged.gap else entry.since
            merged.until = max(merged.until, entry.until)
            merged.count = None if merged.count is None or entry.count is None else merged.count + entry.count
            merged.gap = "buffer_full" if merged.gap or entry.lines else entry.gap
    return merged
