"""Counts request lines. It is on the ingest path, so it makes no Python object for each line."""

import time
from itertools import pairwise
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


def count_requests(requests: pa.Table) -> dict[store.Bucket, Figures]:
    """A line counts in the minute of its `ts`, which is taken to be when its request ended."""
    if not requests.num_rows:
        return {}
    apps = requests["app_id"].combine_chunks().dictionary_encode()
    ended_ns = requests["ts"].cast(pa.int64()).to_numpy()
    status = requests["status"].fill_null(0).to_numpy()
    # Null becomes NaN.
    duration = requests["duration_ms"].cast(pa.float64()).to_numpy()
    woke = _matches(requests["details"], r'"wake":\s*\{')
    made = _matches(requests["attributes"], '"instance_made_ms":')

    starts = ended_ns // (store.MINUTE * 10**9) * store.MINUTE
    # Only hours are kept of an old file, and nothing of an older one.
    starts = np.where(starts < store.oldest_kept(store.MINUTE), starts // store.HOUR * store.HOUR, starts)
    keys = apps.indices.to_numpy().astype(np.int64) << 40 | starts
    kept = np.flatnonzero((starts >= store.oldest_kept(store.HOUR)) & (starts < time.time() + 2 * store.HOUR))
    order = kept[np.argsort(keys[kept], kind="stable")]
    bounds = [*np.flatnonzero(np.diff(keys[order], prepend=-1)), len(order)]

    app_ids, counted = [UUID(text) for text in apps.dictionary.to_pylist()], {}
    for first, end in pairwise(bounds):
        rows = order[first:end]
        figures = _figures(ended_ns[rows], status[rows], duration[rows])
        figures.wakes, figures.instances_made = int(woke[rows].sum()), int(made[rows].sum())
        counted[app_ids[keys[rows[0]] >> 40], int(starts[rows[0]])] = figures
    return counted


def _matches(json: pa.ChunkedArray, pattern: str) -> np.ndarray:
    if json.null_count == len(json):
        return np.zeros(len(json), bool)
    return pc.match_substring_regex(json, pattern).fill_null(False).to_numpy()


def _figures(ended_ns: np.ndarray, status: np.ndarray, duration: np.ndarray) -> Figures:
    classes = np.bincount(np.where((status >= 100) & (status < 600), status // 100, 0))
    figures = Figures(requests={CLASS_NAMES[index]: n for index, n in enumerate(classes.tolist()) if n})
    timed = duration >= 0
    figures.peak_in_lines = _most_at_once(ended_ns[timed], duration[timed])
    latency = np.minimum(duration[timed & (status != SWITCHED_PROTOCOLS)], LONGEST_MS)
    buckets = np.ceil(np.log2(np.maximum(latency, SHORTEST_MS)) * 2**SCALE).astype(np.int32) - 1
    found, counts = np.unique(np.where(latency > 0, buckets, ZERO_BUCKET), return_counts=True)
    figures.durations = dict(zip(found.tolist(), counts.tolist(), strict=True))
    figures.duration_sum_ms = float(latency.sum())
    return figures


def _most_at_once(ended_ns: np.ndarray, duration_ms: np.ndarray) -> int:
    if not len(ended_ns):
        return 0
    began = np.sort(ended_ns - (np.minimum(duration_ms, LONGEST_MS) * 1e6).astype(np.int64))
    over_by_then = np.searchsorted(np.sort(ended_ns), began, side="right")
    return max(int((np.arange(1, len(began) + 1) - over_by_then).max()), 1)
