"""Which lines share a row group, and their order in it.

Request lines have row groups of their own, so a query for them reads no text, and so do failed ones among
many. Each sort is cut into row groups by time. Within one, lines that start alike are put together: a log
mixes a few formats, and zstd's fastest level then packs them as well as its slow ones do the mixture.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logs import schema

# A row group is the least that a query reads. These keep that to a millisecond or two.
GROUP_LINES = 8192
GROUP_BYTES = 2 * 2**20
# Moving a line makes its time and number dearer to store, so a rarer start is left in place.
_FORMAT_SHARE = 1 / 8
_FAILED = pa.scalar(500, pa.int16())


def row_groups(lines: pa.Table, kinds: NDArray[np.int32], sizes: NDArray[np.int64]) -> list[NDArray[np.intp]]:
    """The rows of each. `kinds` gives each line's place in `schema.KINDS`."""
    order = np.lexsort((schema.integers(lines["seq"]), schema.integers(lines["ts"])))
    sorts, starts = _sorts(lines, kinds)[order], _first_bytes(lines["message"])
    groups = []
    for rows in (order.compress(sorts == sort) for sort in range(3)):
        if len(rows):
            bounds = schema.split_points(sizes[rows], max_lines=GROUP_LINES, max_bytes=GROUP_BYTES)
            groups += [_by_format(rows[start:end], starts) for start, end in pairwise(bounds)]
    return groups


def _sorts(lines: pa.Table, kinds: NDArray[np.int32]) -> NDArray[np.uint8]:
    requests = (kinds == schema.KINDS.index("request")).view(np.uint8)
    if np.count_nonzero(requests) <= GROUP_LINES:
        return requests
    return requests << schema.flags(pc.greater_equal(lines["status"], _FAILED))


def _first_bytes(texts: pa.ChunkedArray) -> NDArray[np.uint8]:
    """0 where there is no text."""
    firsts = []
    for chunk in texts.chunks:
        bounds, text = schema.offsets(chunk), schema.text_bytes(chunk)
        has_text = bounds[1:] > bounds[:-1]
        firsts.append(text.take(bounds[:-1] - bounds[0], mode="clip") * has_text if len(text) else has_text)
    return np.concatenate(firsts, dtype=np.uint8)


def _by_format(rows: NDArray[np.intp], starts: NDArray[np.uint8]) -> NDArray[np.intp]:
    own = starts[rows]
    formats = (np.bincount(own) > len(rows) * _FORMAT_SHARE)[own] * own
    return rows[formats.argsort(kind="stable")]
