"""The form in which a write is first stored: one Arrow IPC record batch of `LINE`, under LZ4.

A Parquet file costs about half a millisecond to write or open however few lines it has, and most writes
have a few lines. A batch has no sequence numbers inside, so it is encoded before its log is locked.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from logs import schema

FORMAT = 1
# A larger write is stored as several batches, so that reading any one takes little memory.
MAX_LINES = 8192
MAX_BYTES = 4 * 2**20
_LZ4 = pa.Codec("lz4_raw")


def encode(lines: pa.RecordBatch) -> tuple[bytes, int]:
    """Also returns the size before compression, which decoding needs."""
    message = lines.serialize()
    return _LZ4.compress(message, asbytes=True), message.size


def decode(stored: Sequence[tuple[bytes, int, int, int]]) -> pa.RecordBatch:
    """Takes each batch's data, raw size, first sequence number and time of receipt."""
    parts = [
        pa.ipc.read_record_batch(_LZ4.decompress(data, raw_bytes), schema.LINE)
        for data, raw_bytes, _, _ in stored
    ]
    counts = np.array([len(part) for part in parts])
    _, _, firsts, received = zip(*stored, strict=True)
    sequence = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    lines = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
    added = [pa.array(sequence), pa.array(np.repeat(received, counts), schema.TIME)]
    return pa.RecordBatch.from_arrays([*lines.columns, *added], schema=schema.STORED)
