"""Counts request lines. A write only notes them, since counting many at once costs far less."""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import Any
from uuid import UUID

import numpy as np
lazy import pyarrow.compute as pc

from core.sql import Statement
from telemetry.metrics import store
from telemetry.metrics.figures import SCALE, STATUS_CLASSES, ZERO_BUCKET, Figures
lazy from logs import schema

# What is noted of a request. `app` is a place in its row's `app_ids`. Unknown is a status of 0, or NaN.
REQUEST = np.dtype(
    [("ts", "<i8"), ("duration_ms", "<f8"), ("app", "<i4"), ("status", "<i2"), ("woke", "?"), ("made", "?")]
)
CLASS_NAMES = ("other", *STATUS_CLASSES)
# A microsecond, and eleven days. They bound the number of buckets.
SHORTEST_MS, LONGEST_MS = 1e-3, 1e9
# A WebSocket's duration is how long it stayed open, which is no latency.
SWITCHED_PROTOCOLS = 101
# Two numbers share an int64 to be sorted as a pair. The lower is Unix seconds, or an hour's microseconds.
SHIFT = 40
LOWER = 2**SHIFT - 1


def noting(lines: Any, rows: np.ndarray, apps: Sequence[UUID | None], sources: np.ndarray) -> Statement:
    """Takes the arguments of `logs.signals.requests_seen`."""
    noted = np.zeros(len(rows), REQUEST)
    used = np.bincount(sources) > 0
    noted["ts"], noted["app"] = schema.integers(lines["ts"])[rows], used.cumsum()[sources] - 1
    noted["status"] = schema.numbers(lines["status"], rows, "<i2", 0)
    noted["duration_ms"] = schema.numbers(lines["duration_ms"], rows, "<f8", np.nan)
    for name, column, pattern in (
        ("woke", "details", r'"wake":\s*\{'),
        ("made", "attributes", '"instance_made_ms":'),
    ):
        if not schema.is_empty(lines[column]):
            noted[name] = schema.flags(pc.match_substring_regex(lines[column].take(rows), pattern))
    return store.noting(compress(apps, used.tolist()), noted.tobytes())


def count_requests(
    writes: Sequence[tuple[list[str], bytes]], only: Collection[str] | None = None
) -> dict[store.Bucket, Figures]:
    """A line counts in the minute of its `ts`, which is taken to be when its request ended."""
    places: dict[str, int] = {}
    parts, owners = [], []
    for app_ids, noted in writes:
        known = [places.setdefault(id, len(places)) if only is None or id in only else -1 for id in app_ids]
        requests = np.frombuffer(noted, REQUEST)
        apps = np.array(known)[requests["app"]]
        parts.append(requests if only is None else requests[apps >= 0])
        owners.append(apps[apps >= 0])
    apps = np.concatenate(owners)
    if not len(apps):
        return {}
    ts, duration, status, woke, made = (
        np.concatenate([part[name] for part in parts])
        for name in ("ts", "duration_ms", "status", "woke", "made")
    )
    write, ended_us = np.repeat(np.arange(len(parts)), list(map(len, parts))), ts // 1000

    starts = np.maximum(ended_us // (store.MINUTE * 10**6) * store.MINUTE, 0)
    # Only hours are kept of an old file.
    starts = np.where(starts < store.oldest_kept(store.MINUTE), starts // store.HOUR * store.HOUR, starts)
    keys, groups = np.unique(apps << SHIFT | starts, return_inverse=True)
    figures = [Figures() for _ in range(len(keys))]

    classes = np.where((status >= 100) & (status < 600), status // 100, 0).astype(np.int64)
    for group, index, count in _count_pairs(groups, classes):
        figures[group].requests[CLASS_NAMES[index]] = count
    timed = duration >= 0
    _add_peaks(figures, (groups << SHIFT | write)[timed], (ended_us - starts * 10**6)[timed], duration[timed])
    timed &= status != SWITCHED_PROTOCOLS
    _add_durations(figures, groups[timed], np.minimum(duration[timed], LONGEST_MS))
    for group in groups[woke].tolist():
        figures[group].wakes += 1
    for group in groups[made].tolist():
        figures[group].instances_made += 1

    texts = list(places)
    oldest, newest = store.oldest_kept(store.HOUR), time.time() + 2 * store.HOUR
    return {
        (UUID(texts[key >> SHIFT]), key & LOWER): counted
        for key, counted in zip(keys.tolist(), figures, strict=True)
        if oldest <= key & LOWER < newest
    }


def _count_pairs(groups: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, int, int]]:
    pairs, counts = np.unique(groups << SHIFT | values, return_counts=True)
    return zip((pairs >> SHIFT).tolist(), (pairs & LOWER).tolist(), counts.tolist(), strict=True)


def _add_durations(figures: list[Figures], groups: np.ndarray, duration_ms: np.ndarray) -> None:
    buckets = np.ceil(np.log2(np.maximum(duration_ms, SHORTEST_MS)) * 2**SCALE).astype(np.int64) - 1
    for group, above_zero, count in _count_pairs(groups, np.where(duration_ms > 0, buckets - ZERO_BUCKET, 0)):
        figures[group].durations[above_zero + ZERO_BUCKET] = count
    for group, total in enumerate(np.bincount(groups, duration_ms).tolist()):
        figures[group].duration_sum_ms = total


def _add_peaks(
    figures: list[Figures], shares: np.ndarray, ended_us: np.ndarray, duration_ms: np.ndarray
) -> None:
    """The most that overlap in one write's share of a group, so that how writes are folded changes nothing.

    Times are from the bucket's start, and each share has a stretch to itself.
    """
    distinct, stretches = np.unique(shares, return_inverse=True)
    ends = np.maximum(ended_us, 0) + 1
    lengths = np.clip(np.minimum(duration_ms, LONGEST_MS) * 1000, 1, ends).astype(np.int64)
    ends |= stretches << SHIFT
    begins = np.sort(ends - lengths)
    at_once = np.arange(1, len(begins) + 1) - np.searchsorted(np.sort(ends), begins, side="right")
    peaks = np.zeros(len(figures), np.int64)
    np.maximum.at(peaks, distinct[begins >> SHIFT] >> SHIFT, at_once)
    for counted, peak in zip(figures, peaks.tolist(), strict=True):
        counted.peak_in_lines = peak
