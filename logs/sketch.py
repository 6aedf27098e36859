"""A block's summary: a Bloom filter for each row group, which lets a query pass the group by.

It holds three sorts of key, all with ASCII letter case folded in text:

- every 4 bytes of text, with digits made alike. Words show here, and random ids cannot fill it up.
- a quarter of all 8 bytes of text, chosen by their hash, so that a search term chooses the same ones.
  Ids and numbers inside text show here.
- whole values of the columns in `TERMS`.

The filters are interleaved in pages. A key's bits for all row groups lie in one page, so SQL fetches one
short slice for each key, never the whole sketch. Hashing is part of `blocks.FORMAT`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logs import schema

Keys = NDArray[np.uint32]

TERMS = ("instance", "version", "stream", "request_id", "trace_id", "event")
# How many bits stand for a key. A long gram has one, as a search term usually has several such grams.
SHORT_BITS, LONG_BITS, TERM_BITS = 2, 1, 6
# This leaves about a third of a filter's bits set.
BITS_PER_MARK = 2.2
PAGE_BYTES = 256
# Each probe is one read in each block.
MAX_TEXT_PROBES = 14
MAX_LONG_PROBES = 9

_ODD_64, _ODD_32 = np.uint64(0x9E3779B97F4A7C15), np.uint32(0x9E3779B1)
_SHORT_HASH_BITS = 20
_BIT_SEEDS = np.array([0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1, 0xCC9E2D51, 0x1B873593], np.uint32)
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
# Text is hashed in pieces that fit the processor's cache.
_STEP = 2**17


@dataclass(frozen=True)
class Probe:
    key: int
    bits: int


def _caseless(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return text | np.uint8(0x20)


def _digitless(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Without case, and with 0 for each digit."""
    above_zero = text - np.uint8(ord("0"))
    return _caseless(text) - above_zero * (above_zero < 10).view(np.uint8)


def _windows(text: NDArray[np.uint8], width: int) -> Iterator[NDArray[Any]]:
    """Every `width` adjacent bytes as a number, in no useful order. NumPy is faster on aligned copies."""
    for shift in range(min(width, len(text) - width + 1)):
        yield text[shift : len(text) - (len(text) - shift) % width].copy().view(f"<u{width}")


def _short_hashes(grams: NDArray[Any]) -> Keys:
    """This and the next work in place."""
    grams *= _ODD_32
    grams >>= np.uint32(32 - _SHORT_HASH_BITS)
    return grams


def _long_keys(grams: NDArray[Any]) -> Keys:
    grams *= _ODD_64
    return (grams.compress(grams < np.uint64(2**62)) >> np.uint64(30)).astype(np.uint32)


def _distinct(keys: Keys) -> Keys:
    keys.sort()
    return keys.compress(np.append(True, keys[1:] != keys[:-1])) if len(keys) else keys


def _text_keys(texts: Sequence[NDArray[np.uint8]]) -> tuple[Keys, Keys]:
    short, long = [np.empty(0, np.uint32)], [np.empty(0, np.uint32)]
    # Marking a table is faster than sorting, once there is enough text to be worth searching the table.
    seen = np.zeros(2**_SHORT_HASH_BITS, bool) if sum(map(len, texts)) > 2 * _STEP else None
    for text in texts:
        for start in range(0, len(text), _STEP):
            piece = text[start : start + _STEP + 7]
            for hashes in map(_short_hashes, _windows(_digitless(piece), 4)):
                if seen is None:
                    short.append(hashes)
                else:
                    seen[hashes.astype(np.intp)] = True
            long += map(_long_keys, _windows(_caseless(piece), 8))
    marked = _distinct(np.concatenate(short)) if seen is None else np.flatnonzero(seen).astype(np.uint32)
    return marked, _distinct(np.concatenate(long))


def _term_keys(name: str, values: pa.Array) -> Keys:
    """Hashes each value's length and first 64 bytes."""
    bounds = schema.offsets(values).astype(np.int64)
    starts, lengths = bounds[:-1] - bounds[0], bounds[1:] - bounds[:-1]
    padded = schema.text_bytes(values).tobytes() + bytes(72)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    hashes = (lengths * len(TERMS) + TERMS.index(name) + 1).astype(np.uint64) * _ODD_64
    places = np.arange(0, min(int(lengths.max(initial=0)), 64), 8)[:, None]
    own = words[starts + places] & _LOW_BYTES.take(lengths - places, mode="clip")
    for word, inside in zip(own, lengths > places, strict=True):
        mixed = (hashes ^ word) * _ODD_64
        np.copyto(hashes, mixed ^ (mixed >> np.uint64(29)), where=inside)
    return ((hashes * _ODD_64) >> np.uint64(32)).astype(np.uint32)


def keys_of(columns: Mapping[str, Any]) -> list[tuple[Keys, int]]:
    """A row group's keys, each sort with its number of bits. It takes the columns that have values."""
    short, long = _text_keys(
        [schema.text_bytes(columns[name]) for name in schema.TEXT_COLUMNS if name in columns]
    )
    terms = [_term_keys(name, pc.unique(columns[name]).drop_null()) for name in TERMS if name in columns]
    return [(short, SHORT_BITS), (long, LONG_BITS), (np.concatenate([long[:0], *terms]), TERM_BITS)]


def _mixed(keys: Keys) -> Keys:
    keys = keys * _ODD_32
    return (keys ^ (keys >> np.uint32(15))) * _ODD_32


def _scaled(hashes: Keys, size: Any) -> NDArray[np.int64]:
    return (hashes.astype(np.int64) * size) >> 32


def _bit_hashes(mixed: Keys, bit: int) -> Keys:
    return (mixed ^ (mixed >> np.uint32(16))) * _BIT_SEEDS[bit]


def build(groups: Sequence[list[tuple[Keys, int]]]) -> tuple[bytes, int, list[int]]:
    """Returns the sketch, its number of pages, and each row group's bytes in a page."""
    sizes = [sum(len(keys) * bits for keys, bits in group) * BITS_PER_MARK / 8 for group in groups]
    pages = max(1, round(sum(sizes) / max(PAGE_BYTES, 16 * len(groups))))
    widths = [int(size / pages) + 1 for size in sizes]
    filters = []
    for group, width in zip(groups, widths, strict=True):
        marks = np.zeros(pages * width * 8, bool)
        for keys, bits in group:
            mixed = _mixed(keys)
            page_starts = _scaled(mixed, pages) * (width * 8)
            for bit in range(bits):
                marks[page_starts + _scaled(_bit_hashes(mixed, bit), width * 8)] = True
        filters.append(np.packbits(marks, bitorder="little").reshape(pages, width))
    return np.hstack(filters).tobytes(), pages, widths


def _spread(keys: Sequence[int], count: int) -> list[int]:
    distinct = list(dict.fromkeys(keys))
    count = min(count, len(distinct))
    return [distinct[at * (len(distinct) - 1) // max(count - 1, 1)] for at in range(count)]


def _in_order(text: NDArray[np.uint8], width: int) -> NDArray[Any]:
    padded = text.tobytes() + bytes(width)
    return np.ndarray(max(len(text) - width + 1, 0), f"<u{width}", padded, strides=(1,)).copy()


def text_probes(parts: Sequence[bytes]) -> list[Probe]:
    """For text that holds all these parts."""
    texts = [np.frombuffer(part, np.uint8) for part in parts]
    long = [key for text in texts for key in _long_keys(_in_order(_caseless(text), 8)).tolist()]
    short = [key for text in texts for key in _short_hashes(_in_order(_digitless(text), 4)).tolist()]
    probes = [Probe(key, LONG_BITS) for key in _spread(long, MAX_LONG_PROBES)]
    return probes + [Probe(key, SHORT_BITS) for key in _spread(short, MAX_TEXT_PROBES - len(probes))]


def term_probe(name: str, value: str) -> Probe:
    return Probe(int(_term_keys(name, pa.array([value]))[0]), TERM_BITS)


def page_hashes(probes: Sequence[Probe]) -> list[int]:
    return _mixed(np.array([probe.key for probe in probes], np.uint32)).tolist() if probes else []


def pages_sql(count: int) -> str:
    """An expression on a block's row: the pages of the `page_hashes` in parameter `probes`, end to end."""
    slices = [
        f"substring(sketch, (((%(probes)s::bigint[])[{number}] * sketch_pages) >> 32)::int "
        "* sketch_page_bytes + 1, sketch_page_bytes)"
        for number in range(1, count + 1)
    ]
    return " || ".join(slices) or "''::bytea"


def may_hold(
    probes: Sequence[Probe], pages: Sequence[bytes], blocks: NDArray[np.int64], widths: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Tests many blocks' row groups at once: `blocks` gives each group's index into `pages`, in order."""
    page_bytes = np.array([len(block) for block in pages]) // len(probes)
    before = (np.cumsum(page_bytes) - page_bytes)[blocks]
    starts = before * len(probes) + np.cumsum(widths) - widths - before
    mixed = _mixed(np.array([probe.key for probe in probes], np.uint32))
    hashes = [_bit_hashes(mixed, bit) for bit in range(max(probe.bits for probe in probes))]
    tests = [(at, hashes[bit][at]) for at, probe in enumerate(probes) for bit in range(probe.bits)]
    page, hashed = np.array(tests, np.int64).T[:, :, None]
    bits = (hashed * (widths * 8)) >> 32
    held = np.frombuffer(b"".join(pages), np.uint8)[starts + page * page_bytes[blocks] + (bits >> 3)]
    return np.all((held >> (bits & 7)) & 1, axis=0)
