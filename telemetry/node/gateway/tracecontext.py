"""W3C Trace Context: reads a caller's headers, and decides a request's part in a trace."""

import re
from dataclasses import dataclass
from random import getrandbits, random

from httpunk import HeaderMap

SAMPLED = 0x01
RANDOM_ID = 0x02
MAX_TRACESTATE_MEMBERS = 32

_TRACEPARENT = re.compile(
    rb"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)
_MEMBER = re.compile(rb"[a-z0-9][a-z0-9_*/@-]{0,255}=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}")


@dataclass(frozen=True, slots=True)
class Caller:
    trace_id: str
    span_id: str
    flags: int


@dataclass(frozen=True, slots=True)
class Part:
    """One hop's place in a trace."""

    trace_id: str
    span_id: str
    sampled: bool
    parent_id: str | None = None
    # The caller that was not trusted, whose span this one links to.
    link: Caller | None = None


def read_traceparent(values: list[bytes]) -> Caller | None:
    """None unless there is exactly one, and it is valid. Only a later version may have more fields."""
    match = _TRACEPARENT.fullmatch(values[0].strip(b" \t")) if len(values) == 1 else None
    if match is None or (match[1] == b"00" and match[5]):
        return None
    return Caller(match[2].decode(), match[3].decode(), int(match[4], 16))


def valid_tracestate(values: list[bytes]) -> bool:
    members = [member for item in b",".join(values).split(b",") if (member := item.strip(b" \t"))]
    return 0 < len(members) <= MAX_TRACESTATE_MEMBERS and all(map(_MEMBER.fullmatch, members))


def take_part(headers: HeaderMap, sample_rate: float, trust_incoming: bool) -> Part:
    """Joins the caller's trace or starts one, and rewrites `headers` so that this hop is the parent."""
    caller = read_traceparent(headers.get_all("traceparent"))
    span_id = f"{getrandbits(64) or 1:016x}"
    if caller and trust_incoming:
        flags = caller.flags & (SAMPLED | RANDOM_ID)
        part = Part(caller.trace_id, span_id, bool(flags & SAMPLED), parent_id=caller.span_id)
    else:
        flags = SAMPLED if random() < sample_rate else 0
        part = Part(f"{getrandbits(128) or 1:032x}", span_id, bool(flags), link=caller)
    if "tracestate" in headers and not (part.parent_id and valid_tracestate(headers.get_all("tracestate"))):
        del headers["tracestate"]
    headers["traceparent"] = f"00-{part.trace_id}-{span_id}-{flags:02x}"
    return part
