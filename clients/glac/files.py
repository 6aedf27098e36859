"""Reading the files that people hand to the command line, however an editor saved them."""

import codecs
import io
import json
import re
from collections.abc import Iterator

from glac.errors import GlacError

READ_BYTES = 2**18
# Above any plan's longest line, so it is the server that cuts and marks a line.
MAX_LINE_CHARACTERS = 2**20
MAX_HEADER_LINES = 1000
_HEADER = re.compile(r"([A-Za-z0-9!#$%&'*+.^_`|~-]+)\s*[:=]\s*(.+)")


def read_lines(source: io.BufferedIOBase) -> Iterator[tuple[list[str], int]]:
    """Lines as soon as they can be read, without their ends, and how many bytes were read for them."""
    data, rest = source.read1(READ_BYTES), ""
    encoded = codecs.getincrementaldecoder(json.detect_encoding(data))(errors="replace")
    decoder = io.IncrementalNewlineDecoder(encoded, translate=True)
    while data:
        *lines, rest = (rest[:MAX_LINE_CHARACTERS] + decoder.decode(data)).split("\n")
        yield lines, len(data)
        data = source.read1(READ_BYTES)
    yield (rest + decoder.decode(b"", final=True)).split("\n"), 0


def read_headers(source: io.BufferedIOBase) -> dict[str, str]:
    """`Name: value` or `Name=value` on each line. No error quotes a line, since it may hold a secret."""
    headers: dict[str, str] = {}
    for number, line in enumerate((line.strip() for lines, _ in read_lines(source) for line in lines), 1):
        if number > MAX_HEADER_LINES:
            raise GlacError(f"A headers file may have at most {MAX_HEADER_LINES} lines.", status=400)
        if not line or line.startswith("#"):
            continue
        if not (found := _HEADER.fullmatch(line)):
            raise GlacError(f"Line {number} of the headers is not `Name: value`.", status=400)
        name, value = found.groups()
        if not (value.isascii() and value.isprintable()):
            raise GlacError(
                f"Line {number} of the headers has a character that is not plain ASCII.", status=400
            )
        if name.lower() in map(str.lower, headers):
            raise GlacError(f"Line {number} of the headers repeats an earlier line's name.", status=400)
        headers[name] = value
    if not headers:
        raise GlacError("The headers are empty. To send none, pass --no-headers.", status=400)
    return headers
