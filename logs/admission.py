"""Applies each log's policy to the lines written to it: what is dropped, masked and cut."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from redis import RedisError

from core import live
from logs import masking, schema, times
from logs.parsing import Parsed
from logs.policy import Policy

# Names and ids are far shorter than this in real use.
MAX_NAME_BYTES = 1024
_NAMES = ("instance", "version", "method", "request_id", "event", "trace_id", "span_id")
_OBJECTS = ("attributes", "details")
_KINDS = pa.array(schema.KINDS)
OUTPUT, REQUEST, PLATFORM = range(3)


class Admission:
    """Narrows `parsed` in place. `policies` has one entry for each source."""

    def __init__(self, parsed: Parsed, policies: Sequence[Policy]) -> None:
        self.parsed, self.policies = parsed, policies
        self.kinds = pc.index_in(parsed.lines["kind"], value_set=_KINDS).to_numpy()
        # The size of each line as printed, which only output has.
        self.printed = schema.lengths(parsed.lines["message"]) * (self.kinds == OUTPUT).astype(np.int64)
        # By source and reason: lines, and printed bytes.
        self.dropped: dict[tuple[int, str], list[int]] = defaultdict(lambda: [0, 0])
        # The `logs.gap` lines that the rate limit calls for, by source.
        self.gaps: list[tuple[int, dict[str, Any]]] = []
        # By log, where they changed.
        self.open_keys: dict[int, list[str]] = {}

    def _settings(self, name: str) -> set[Any]:
        return set(map(attrgetter(name), self.policies))

    def _each(self, name: str) -> NDArray[Any]:
        return np.array(list(map(attrgetter(name), self.policies)))[self.parsed.sources]

    def _count(self, rows: NDArray[np.bool_], reason: str, sizes: NDArray[np.int64], *, whole: bool) -> None:
        sources = self.parsed.sources[rows]
        lines, size = np.bincount(sources), np.bincount(sources, sizes[rows])
        for source in np.flatnonzero(lines).tolist():
            self.dropped[source, reason][0] += int(lines[source]) * whole
            self.dropped[source, reason][1] += int(size[source])

    def _drop(self, rows: NDArray[np.bool_], reason: str) -> None:
        if rows.any():
            self._count(rows, reason, self.printed, whole=True)
            self.parsed.keep(~rows)
            self.kinds, self.printed = self.kinds[~rows], self.printed[~rows]

    def apply_settings(self) -> None:
        if False in self._settings("read_output"):
            self._drop((self.kinds == OUTPUT) & ~self._each("read_output"), "output_off")
        if min(self._settings("request_sample_rate")) < 1:
            failed = self.parsed.lines["status"].to_numpy(zero_copy_only=False)
            spared = self._each("request_keep_errors") & ~((failed > 0) & (failed < 500))
            unlucky = np.random.default_rng().random(len(self.kinds)) >= self._each("request_sample_rate")
            self._drop((self.kinds == REQUEST) & unlucky & ~spared, "sampled")

    def limit_rate(self, received: int | None) -> None:
        """Counts each instance's output in its second of receipt or, given None, that of its `ts`."""
        if self._settings("lines_per_second") == {None}:
            return
        limited = np.array([policy.lines_per_second is not None for policy in self.policies])
        rows = np.flatnonzero(limited[self.parsed.sources] & (self.kinds == OUTPUT))
        stamps = schema.integers(self.parsed.lines["ts"])
        seconds = (stamps[rows] if received is None else np.full(len(rows), received)) // times.SECOND
        names = self.parsed.lines["instance"].take(rows)
        instances = pc.utf8_slice_codeunits(names, 0, MAX_NAME_BYTES).to_pylist()
        windows = list(zip(self.parsed.sources[rows].tolist(), instances, seconds.tolist(), strict=True))
        room = self._room(Counter(windows))
        over = defaultdict(list)
        for row, window in zip(rows.tolist(), windows, strict=True):
            room[window] -= 1
            if room[window] < 0:
                over[window[:2]].append(row)
        refused = np.zeros(len(stamps), bool)
        for (source, instance), lost in over.items():
            refused[lost] = True
            since, until = times.to_text(int(stamps[lost].min())), times.to_text(int(stamps[lost].max()))
            gap = {"ts": since, "instance": instance, "since": since, "until": until, "lines": len(lost)}
            self.gaps.append((source, gap | {"reason": "rate_limited"}))
        self._drop(refused, "rate_limited")

    def _room(self, wanted: Counter[tuple[int, str | None, int]]) -> dict[Any, int]:
        counters = live.redis().pipeline(transaction=False)
        for (source, instance, second), count in wanted.items():
            name = f"logs:rate:{self.policies[source].log_id}:{second}:{instance or ''}"
            counters.incrby(name, count)
            counters.expire(name, 5)
        try:
            totals = counters.execute()[::2]
        except RedisError:
            totals = list(wanted.values())
        return {
            window: (self.policies[window[0]].lines_per_second or 0) - (total - count)
            for (window, count), total in zip(wanted.items(), totals, strict=True)
        }

    def mask(self) -> None:
        wanted = [policy.mask_secrets for policy in self.policies]
        if not any(wanted):
            return
        for name in schema.FREE_TEXT:
            changes = masking.changes(self.parsed.lines[name])
            if name == "message" and (
                any(policy.open_keys for policy in self.policies)
                or any(map(masking.opens_key, changes.values()))
            ):
                changes |= self._key_lines(changes)
            changes = {row: text for row, text in changes.items() if wanted[self.parsed.sources[row]]}
            self.parsed.lines = schema.with_values(self.parsed.lines, name, changes)

    def _key_lines(self, changes: dict[int, str]) -> dict[int, str]:
        lines = self.parsed.lines
        texts = [changes.get(row, text) for row, text in enumerate(lines["message"].to_pylist())]
        names = zip(lines["instance"].to_pylist(), lines["stream"].to_pylist(), strict=True)
        labels = [ascii(name)[:MAX_NAME_BYTES] for name in names]
        writers = list(zip(self._each("log_id").tolist(), labels, strict=True))
        before = {(p.log_id, label) for p in self.policies for label in p.open_keys or ()}
        inside: set[Any] = set(before)
        masked = masking.key_lines(texts, writers, inside)
        for log_id in {log_id for log_id, _ in inside ^ before}:
            self.open_keys[log_id] = sorted(label for owner, label in inside if owner == log_id)[-100:]
        return masked

    def cut(self) -> None:
        """After masking, so that no cut leaves half a secret that matches nothing."""
        # Mostly no line is near any limit.
        least = min(*self._settings("max_line_bytes"), MAX_NAME_BYTES)
        marked = {}
        for name in (*schema.FREE_TEXT, *_NAMES):
            column = self.parsed.lines[name]
            if schema.is_empty(column) or schema.lengths(column).max() <= least:
                continue
            limit = self._limits(name)
            over = schema.lengths(column) > limit
            shorter = {}
            for row in np.flatnonzero(over).tolist():
                text = column[row].as_buffer()[: int(limit[row])].to_pybytes().decode(errors="ignore")
                shorter[row] = _cut_object(name, text, column[row].as_py()) if name in _OBJECTS else text
                marked[row] = True
            self.parsed.lines = schema.with_values(self.parsed.lines, name, shorter)
            if name == "message" and shorter:
                left = np.minimum(self.printed, schema.lengths(self.parsed.lines[name]))
                self._count(over, "line_too_long", self.printed - left, whole=False)
                self.printed = np.where(over, left, self.printed)
        self.parsed.lines = schema.with_values(self.parsed.lines, "truncated", marked)

    def _limits(self, name: str) -> NDArray[np.int64]:
        longest = self._each("max_line_bytes")
        if name in _NAMES:
            return np.full(len(longest), MAX_NAME_BYTES)
        return np.maximum(longest, MAX_NAME_BYTES) if name in _OBJECTS else longest

    def count_gaps(self) -> None:
        """Lines that a node lost were printed too."""
        rows = np.flatnonzero(self.kinds == PLATFORM)
        if not len(rows):
            return
        platform = self.parsed.lines.select(["event", "details"]).take(rows).to_pylist()
        for source, line in zip(self.parsed.sources[rows].tolist(), platform, strict=True):
            gap = msgspec.json.decode(line["details"] or "{}") if line["event"] == "logs.gap" else {}
            if type(lines := gap.get("lines")) is int and 0 < lines < 2**40:
                reason = str(gap.get("reason"))
                named = "reason" in gap and reason.isascii() and reason.isidentifier()
                self.dropped[source, reason[:32] if named else "lost"][0] += lines


def _cut_object(name: str, start: str, whole: str) -> str:
    """It still names its session, or a session's token could write a line that seems to be the app's own."""
    session = msgspec.json.decode(whole).get(schema.SESSION)
    named = {schema.SESSION: session} if isinstance(session, str) and len(session) <= MAX_NAME_BYTES else {}
    return msgspec.json.encode({f"cut_{name}": start} | named).decode()
