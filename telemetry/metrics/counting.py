"""Counts request lines. It is on the ingest path, so it works on all of a batch's lines and apps at once."""

import time
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from telemetry.metrics import store
from telemetry.metrics.figures import SCALE, STATUS_CLASSES, ZERO_BUCKET, Figures

CLASS_NAMES = ("other", *STATUS_CLASSES)
# A microsecond, and eleven days. They bound the number of buckets.
SHORTEST_MS, LONGEST_MS = 1e-3, 1e9
# A WebSocket's duration is how long it stayed open, which is no latency.
SWITCHED_PROTOCOLS = 101
# Two numbers share an int64 to be sorted as a pair. The lower is Unix seconds, or an hour's microseconds.
SHIFT = 40
LOWER = 2**SHIFT - 1


def count_requests(requests: pa.Table) -> dict[store.Bucket, Figures]:
    """A line counts in the minute of its `ts`, which is taken to be when its request ended."""
    if not requests.num_rows:
        return {}
    apps = requests["app_id"].combine_chunks().dictionary_encode()
    ended_us = requests["ts"].to_numpy().view(np.int64) // 1000
    # Null becomes NaN, which fails every comparison.
    status, duration = requests["status"].to_numpy(), requests["duration_ms"].to_numpy()

    starts = np.maximum(ended_us // (store.MINUTE * 10**6) * store.MINUTE, 0)
    # Only hours are kept of an old file.
    starts = np.where(starts < store.oldest_kept(store.MINUTE), starts // store.HOUR * store.HOUR, starts)
    keys, groups = np.unique(apps.indices.to_numpy().astype(np.int64) << SHIFT | starts, return_inverse=True)
    figures = [Figures() for _ in range(len(keys))]

    classes = np.where((status >= 100) & (status < 600), status // 100, 0).astype(np.int64)
    for group, index, count in _count_pairs(groups, classes):
        figures[group].requests[CLASS_NAMES[index]] = count
    timed = duration >= 0
    _add_peaks(figures, groups[timed], (ended_us - starts * 10**6)[timed], duration[timed])
    timed &= status != SWITCHED_PROTOCOLS
    _add_durations(figures, groups[timed], np.minimum(duration[timed], LONGEST_MS))
    for group in _matching(groups, requests["details"], r'"wake":\s*\{'):
        figures[group].wakes += 1
    for group in _matching(groups, requests["attributes"], '"instance_made_ms":'):
        figures[group].instances_made += 1

    app_ids = [UUID(text) for text in apps.dictionary.to_pylist()]
    oldest, newest = store.oldest_kept(store.HOUR), time.time() + 2 * store.HOUR
    return {
        (app_ids[key >> SHIFT], key & LOWER): counted
        for key, counted in zip(keys.tolist(), figures, strict=True)
        if oldest <= key & LOWER < newest
    }


def _count_pairs(groups: np.ndarray, values: np.ndarray) -> "zip[tuple[int, int, int]]":
    pairs, counts = np.unique(groups << SHIFT | values, return_counts=True)
    return zip((pairs >> SHIFT).tolist(), (pairs & LOWER).tolist(), counts.tolist(), strict=True)


def _matching(groups: np.ndarray, json: pa.ChunkedArray, pattern: str) -> list[int]:
    if json.null_count == len(json):
        return []
    matches = pc.match_substring_regex(json, pattern).combine_chunks()
    return groups[pc.indices_nonzero(matches).to_numpy()].tolist()


def _add_durations(figures: list[Figures], groups: np.ndarray, duration_ms: np.ndarray) -> None:
    buckets = np.ceil(np.log2(np.maximum(duration_ms, SHORTEST_MS)) * 2**SCALE).astype(np.int64) - 1
    for group, above_zero, count in _count_pairs(groups, np.where(duration_ms > 0, buckets - ZERO_BUCKET, 0)):
        figures[group].durations[above_zero + ZERO_BUCKET] = count
    for group, total in enumerate(np.bincount(groups, duration_ms).tolist()):
        figures[group].duration_sum_ms = total


def _add_peaks(
    figures: list[Figures], groups: np.ndarray, ended_us: np.ndarray, duration_ms: np.ndarray
) -> None:
    """The most that overlap. Times are from the bucket's start, and each group has a stretch to itself."""
    ends = np.maximum(ended_us, 0) + 1
    lengths = np.clip(np.minimum(duration_ms, LONGEST_MS) * 1000, 1, ends).astype(np.int64)
    ends |= groups << SHIFT
    begins = np.sort(ends - lengths)
    at_once = np.arange(1, len(begins) + 1) - np.searchsorted(np.sort(ends), begins, side="right")
    peaks = np.zeros(len(figures), np.int64)
    np.maximum.at(peaks, begins >> SHIFT, at_once)
    for counted, peak in zip(figures, peaks.tolist(), strict=True):
        counted.peak_in_lines = peak
