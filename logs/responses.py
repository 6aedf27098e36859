"""Turns a request for lines into NDJSON or server-sent events. The API and the Console both use it."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header

from core import audit
from core.audit import Actor
from core.errors import Invalid
from core.models import Key, Project
from logs import catalog, cursors, follow, followers, query, reader, times
from logs.filters import LogFilter, parse_filter
from logs.models import Log
from logs.rendering import Chunk
from logs.windows import Window

NDJSON = "application/x-ndjson"
EVENT_STREAM = "text/event-stream"
# An answer up to this size is sent whole, so that a failure can still change its status.
WHOLE_BYTES = 2**20
_RENDER_LINES = 8192
_RENDER_AHEAD = 3


@dataclass(frozen=True, kw_only=True)
class _Asked:
    wanted: LogFilter
    cursor: str | None
    tail: int | None
    limit: int
    before: str | None
    around: str | None
    follow: bool
    download: bool
    as_events: bool


def _flag(request: Any, name: str) -> bool:
    text = request.GET.get(name, "").strip().lower()
    if text not in ("", "true", "false", "1", "0"):
        raise Invalid(f"`{name}` must be true or false.", param=name)
    return text in ("true", "1")


def whole_number(request: Any, name: str, least: int, most: int) -> int | None:
    if not (text := request.GET.get(name, "").strip()):
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise Invalid(f"`{name}` must be a whole number from {least} to {most}.", param=name)
    return int(text)


def _parse(request: Any) -> _Asked:
    following, download = _flag(request, "follow"), _flag(request, "download")
    tail = whole_number(request, "tail", 0, query.MAX_LIMIT)
    limit = whole_number(request, "limit", 1, query.MAX_LIMIT)
    before, around = request.GET.get("before") or None, request.GET.get("around") or None
    if following and (before or around):
        raise Invalid("`follow` does not go with `before` or `around`.", param="follow")
    if tail is None and (before or around):
        tail = 100 if before else 50
    unlimited = following or download or around
    return _Asked(
        wanted=parse_filter(request.GET),
        # A browser that reconnects repeats its first URL, so its last event must count for more.
        cursor=request.headers.get("Last-Event-ID") or request.GET.get("cursor") or None,
        tail=tail,
        limit=limit or (times.LATEST if unlimited else max(tail or 0, query.DEFAULT_LIMIT)),
        before=before,
        around=around,
        follow=following,
        download=download,
        as_events=EVENT_STREAM in request.headers.get("Accept", ""),
    )


def audit_read(operator: Actor, logs: Iterable[Log], wanted: LogFilter, *, following: bool = False) -> None:
    """Commits one entry for each app or session. Nothing may be read if this raises."""
    since, until = (None if ns is None else times.to_datetime(ns) for ns in (wanted.since, wanted.until))
    with transaction.atomic(durable=True):
        owners = dict.fromkeys(log.owner for log in logs)
        audit.record_log_read(operator, *owners, since=since, until=until, follow=following)


def log_response(
    request: Any,
    log: Log,
    *,
    key: Key | None = None,
    operator: Actor | None = None,
    window: Window | None = None,
) -> HttpResponseBase:
    """Give the project key that reads, or the operator. `window` is the log's, if it was just fetched."""
    asked = _parse(request)
    reading = query.Reading(log.id, asked.wanted, window)
    start = reading.start
    chunks: Iterable[Chunk] = ()
    if asked.cursor:
        start = reading.cursor(asked.cursor)
    elif asked.around:
        middle = cursors.parse_position(asked.around, log.id, reading.head, "around")
        start, chunks = reading.end, reading.around(middle, asked.tail or 0)
    elif asked.tail is not None:
        end = cursors.parse_position(asked.before, log.id, reading.head, "before") if asked.before else None
        start, chunks = reading.end, reading.last(asked.tail, end)
    elif asked.follow and asked.wanted.since is None:
        start = reading.end
    if operator:
        audit_read(operator, [log], asked.wanted, following=asked.follow)
    if asked.follow and request.method != "HEAD":
        return _follow(asked, start, chunks, key)
    return _answer(asked, chunks or reading.after(start, asked.limit), log)


def search_response(request: Any, logs: Sequence[Log], *, operator: Actor | None = None) -> HttpResponseBase:
    asked = _parse(request)
    chunks = _search(asked, query.labels_of(logs))
    if operator:
        audit_read(operator, logs, asked.wanted)
    return _answer(asked, chunks)


def project_response(request: Any, project: Project) -> HttpResponseBase:
    """Searches all its apps, for one of its own keys."""
    asked = _parse(request)
    return _answer(
        asked, _search(asked, {id: {"app": name} for id, name in catalog.app_names(project).items()})
    )


def _search(asked: _Asked, labels: query.Labels) -> Iterator[Chunk]:
    for name in ("follow", "around"):
        if getattr(asked, name):
            raise Invalid(f"`{name}` works on one log, not on a search of several.", param=name)
    return query.search_chunks(
        labels, asked.wanted, cursor=asked.cursor, limit=asked.limit, tail=asked.tail, before=asked.before
    )


def _limited(chunks: Iterable[Chunk], limit: int) -> Iterator[Chunk]:
    for chunk in chunks:
        for start in range(0, min(len(chunk.lines), limit), _RENDER_LINES):
            yield Chunk(
                chunk.lines.slice(start, min(_RENDER_LINES, limit - start)), chunk.prefix, chunk.labels
            )
        if (limit := limit - len(chunk.lines)) <= 0:
            return


def _rendered(chunks: Iterator[Chunk], render: Callable[[Chunk], bytes]) -> Iterator[bytes]:
    """In a long answer, a few chunks are rendered on other threads while the next are read."""
    ahead: deque[Future[bytes]] = deque()
    for chunk in chunks:
        if not ahead and len(chunk.lines) <= query.DEFAULT_LIMIT:
            yield render(chunk)
            continue
        ahead.append(reader.threads.submit(render, chunk))
        if len(ahead) > _RENDER_AHEAD:
            yield ahead.popleft().result()
    while ahead:
        yield ahead.popleft().result()


def _take(pieces: Iterator[bytes]) -> bytes:
    """Less than `WHOLE_BYTES` only at the end."""
    taken, size = [], 0
    while size < WHOLE_BYTES and (piece := next(pieces, None)):
        taken.append(piece)
        size += len(piece)
    return b"".join(taken)


def _take_and_release(pieces: Iterator[bytes]) -> bytes:
    """A slow reader must not hold a database connection."""
    try:
        return _take(pieces)
    finally:
        if not connection.in_atomic_block:
            connection.close()


async def _streamed(data: bytes, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    if data:
        yield data
    while len(data) >= WHOLE_BYTES and (data := await sync_to_async(_take_and_release)(pieces)):
        yield data


def _answer(asked: _Asked, chunks: Iterable[Chunk], log: Log | None = None) -> HttpResponseBase:
    pieces = _rendered(_limited(chunks, asked.limit), Chunk.events if asked.as_events else Chunk.ndjson)
    first, content_type = _take(pieces), EVENT_STREAM if asked.as_events else NDJSON
    response: HttpResponseBase
    if len(first) < WHOLE_BYTES:
        response = HttpResponse(first, content_type)
    else:
        response = StreamingHttpResponse(_streamed(first, pieces), content_type)
    if asked.download:
        name = (log.owner.name or log.command) if log else "search"
        response["Content-Disposition"] = content_disposition_header(True, f"{name}.ndjson") or ""
    return response


def _follow(
    asked: _Asked, start: cursors.Cursor, chunks: Iterable[Chunk], key: Key | None
) -> HttpResponseBase:
    place = followers.claim(key.project.account if key else None)
    follower = follow.Follower(
        start, asked.wanted, asked.as_events, place, key.id if key else None, asked.limit
    )

    def pieces() -> Iterator[bytes]:
        for chunk in _limited(chunks, asked.limit):
            follower.limit -= len(chunk.lines)
            yield chunk.events() if asked.as_events else chunk.ndjson()

    opening = pieces()
    try:
        first = _take(opening)
    except BaseException:
        followers.release(place)
        raise
    headers = {"X-Accel-Buffering": "no"}
    if not first:
        headers["Sandscope-Cursor"] = str(start)
        # Some servers and proxies hold the headers back until there is a body.
        first = b": following\n\n" if asked.as_events else b""
    stream = follow.stream(follower, _streamed(first, opening))
    return StreamingHttpResponse(stream, EVENT_STREAM if asked.as_events else NDJSON, headers=headers)
