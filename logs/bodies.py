"""Reads a posted body of lines."""

import gzip
import io
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from typing import Any

from core.errors import Invalid, TooLarge

MAX_BYTES = 32 * 2**20
# Very short lines take far more memory as columns than as text.
MAX_LINES = 500_000


def read_body(request: Any) -> bytes:
    body = request.read(MAX_BYTES + 1)
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise Invalid("Send the body plain or as gzip.", param="Content-Encoding")
    if len(body) <= MAX_BYTES and (encoding.endswith("gzip") or body.startswith(b"\x1f\x8b")):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        except OSError, EOFError, zlib.error:
            raise Invalid("The body is not whole, valid gzip.") from None
    if len(body) > MAX_BYTES:
        raise TooLarge(f"The body is over {MAX_BYTES // 2**20} MiB, once gzip is undone. Send it in parts.")
    return body


def read_lines(request: Any) -> bytes:
    body = read_body(request)
    if len(body) > 2 * MAX_LINES and body.count(b"\n") > MAX_LINES:
        raise TooLarge(f"The body has over {MAX_LINES:,} lines. Send it in parts.")
    if body.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise Invalid("The body is in UTF-16. Send it in UTF-8.")
    return body
