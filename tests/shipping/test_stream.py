import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from telemetry.node.shipping.docker_stream import BrokenLog, PipeLines, TerminalLines
from telemetry.node.shipping.entries import to_nanoseconds, to_stamp
from telemetry.node.shipping.position import Overlap, Position

START = 1_800_000_000 * 10**9
TEXTS = st.lists(st.binary(max_size=30).map(lambda text: text.translate(None, b"\r\n")), max_size=12)


def stamp(offset):
    return to_stamp(START + offset).encode()


def messages(at, text):
    """As Docker splits a long line, but at 8 bytes."""
    pieces = [text[start : start + 8] for start in range(0, len(text) + 1, 8)]
    return [at + b" " + piece for piece in [*pieces[:-1], pieces[-1] + b"\r\n"]]


def framed(kind, message):
    return struct.pack(">BxxxI", kind, len(message)) + message


def parse(parser, data, size):
    fed = [line for start in range(0, len(data), size) for line in parser.feed(data[start : start + size])]
    return fed + parser.finish()


@given(TEXTS, st.integers(1, 100), st.booleans())
def test_lines_come_whole_however_they_are_split(texts, size, tty):
    lines = [("stdout", stamp(number), text) for number, text in enumerate(texts)]
    sent = [message for _, at, text in lines for message in messages(at, text)]
    data = b"".join(sent if tty else (framed(1, message) for message in sent))
    assert parse(TerminalLines(START) if tty else PipeLines(), data, size) == lines


def test_a_long_line_is_joined_around_the_other_stream():
    data = framed(1, stamp(1) + b" lo") + framed(2, stamp(2) + b" oops\n") + framed(1, stamp(1) + b" ng\n")
    assert parse(PipeLines(), data, 5) == [("stderr", stamp(2), b"oops"), ("stdout", stamp(1), b"long")]


def test_a_prompt_is_not_glued_to_the_next_run():
    data = stamp(1) + b" / # " + stamp(11) + b" again\r\n" + stamp(12) + b" at " + stamp(13) + b" sharp\r\n"
    texts = [text for *_, text in parse(TerminalLines(START + 10), data, 7)]
    assert texts == [b"/ # ", b"again", b"at " + stamp(13) + b" sharp"]


def test_dockers_own_error_is_not_output():
    with pytest.raises(BrokenLog):
        PipeLines().feed(framed(3, b"Error grabbing logs: invalid character\n"))
    with pytest.raises(BrokenLog):
        TerminalLines(START).feed(b"Error grabbing logs: invalid character\n")


def test_a_time_with_an_offset():
    assert to_nanoseconds(b"2027-01-15T09:00:00.000000007+01:00") == START + 7


@given(st.lists(st.tuples(st.sampled_from(["stdout", "stderr"]), st.integers(0, 1))), st.data())
def test_a_reader_resumes_exactly_even_among_equal_lines(steps, data):
    clocks, lines = {"stdout": 0, "stderr": 0}, []
    for stream, tick in steps:
        clocks[stream] += tick
        lines.append((stream, stamp(clocks[stream]), b"same"))
    first, second = sorted(data.draw(st.tuples(*[st.integers(0, len(lines))] * 2)))
    position = Position()
    for batch in filter(None, (lines[:first], lines[first:second])):
        position = position.after(batch, [])
    assert Overlap(position).trim(lines) == lines[second:]
