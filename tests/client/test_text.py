import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glac import GlacError, files, text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \r\n\r\n"])
def test_headers_however_they_were_saved(encoding, end):
    saved = f"Authorization: Basic a=={end}# note{end}X-Scope = b: c{end}".encode(encoding)
    assert files.read_headers(io.BytesIO(saved)) == {"Authorization": "Basic a==", "X-Scope": "b: c"}


@pytest.mark.parametrize("line", ["just secret", "B: “secret”", "a: secret"])
def test_a_bad_header_is_named_and_not_quoted(line):
    with pytest.raises(GlacError, match="Line 2") as refusal:
        files.read_headers(io.BytesIO(f"A: 1\n{line}".encode()))
    assert "secret" not in refusal.value.message


@given(
    st.lists(st.text("aé😀 ", min_size=1), min_size=1),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(4, 9),
)
def test_lines_are_whole_wherever_reads_end(lines, end, encoding, size):
    class Trickle(io.BytesIO):
        def read1(self, _):
            return super().read1(size)

    source = Trickle(end.join(lines).encode(encoding))
    assert [line for part, _ in files.read_lines(source) for line in part] == lines


@given(st.text("\x1b[]0;?1mhP\\\x07\x9b\x9d\r\nx"), st.booleans())
def test_no_control_but_colour_survives(dirty, colour):
    cleaned = text.clean(dirty, colour=colour)
    rest = re.sub(r"\x1b\[[0-9;]*m", "", cleaned) if colour else cleaned
    assert rest.replace("\n  ", "").isprintable()


def test_a_gap_and_a_structured_line_are_shown():
    lines = b"""{"ts":"2027-01-02T03:04:05.678901234Z","kind":"platform","event":"logs.gap","lines":7}
{"ts":"2027-01-02T03:04:06.000000000Z","kind":"output","message":"","attributes":{"msg":"hi"}}
{"ts":"2027-01-02T03:04:07.000000000Z","kind":"platform","event":"template.built","attributes":{"name":"t"}}
"""
    assert text.render(lines).splitlines() == [
        "2027-01-02T03:04:05.678Z [logs.gap] lines=7",
        '2027-01-02T03:04:06.000Z {"msg":"hi"}',
        "2027-01-02T03:04:07.000Z [template.built] name=t",
    ]
