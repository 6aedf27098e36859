"""One OTLP request to a destination, and what its answer means."""

import gzip
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from django.utils import timezone
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from core import billing, outbound
from core.errors import Invalid
from core.models import Charge
from destinations import runners
from destinations.models import Destination
from destinations.sealing import Unreadable, unseal
from telemetry.otlp import wire
from telemetry.otlp.media import JSON, PROTOBUF

RETRYABLE = {429, 502, 503, 504}
MAX_RETRY_AFTER_SECONDS = 120
MAX_QUOTE = 300
RESPONSES: dict[str, tuple[Any, str]] = {
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
    "metrics": (ExportMetricsServiceResponse, "rejected_data_points"),
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
}


@dataclass(frozen=True)
class Answer:
    verdict: Literal["accepted", "retry", "too_large", "rejected", "forbidden"]
    status: int | None = None
    # Safe to store and show.
    problem: str = ""
    # How many records of an accepted request were rejected.
    rejected: int = 0
    retry_after: float | None = None


def encode(destination: Destination, message: Any) -> bytes:
    return wire.serialize(message, _media(destination))


def post(destination: Destination, signal: str, body: bytes) -> Answer:
    """Whatever reaches the receiver is metered as egress, whatever it answers."""
    try:
        secrets = unseal(destination.sealed)
    except Unreadable as error:
        return Answer("retry", problem=error.message)
    headers = secrets | {"Content-Type": _media(destination)}
    try:
        with runners.waiting():
            if destination.compression == Destination.Compression.GZIP:
                headers["Content-Encoding"], body = "gzip", gzip.compress(body, 1)
            reply = outbound.request(
                "POST",
                destination.url(signal),
                project=destination.project,
                headers=headers,
                body=body,
                timeout=runners.REQUEST_SECONDS,
            )
    except outbound.OutboundError as error:
        return Answer("forbidden" if isinstance(error, outbound.Refused) else "retry", problem=str(error))
    billing.meter(destination.project.account, Charge.Item.EGRESS, Decimal(len(body)) / billing.GB)
    return _interpret(reply, signal, _media(destination), secrets.values())


def _media(destination: Destination) -> str:
    return JSON if destination.protocol == Destination.Protocol.JSON else PROTOBUF


def _interpret(reply: outbound.Reply, signal: str, media: str, secrets: Iterable[str]) -> Answer:
    answered = reply.headers.get("Content-Type", "")
    media = JSON if "json" in answered else PROTOBUF if "protobuf" in answered else media
    if reply.ok:
        kind, field = RESPONSES[signal]
        with suppress(Invalid):
            partial = wire.parse(reply.body, media, kind).partial_success
            if (rejected := getattr(partial, field)) > 0:
                problem = _quote(
                    f"The receiver rejected {rejected:,} of a batch", partial.error_message, secrets
                )
                return Answer("accepted", reply.status, problem, rejected)
        return Answer("accepted", reply.status)
    said = reply.body.decode(errors="replace") if "html" not in answered else ""
    with suppress(Invalid):
        said = wire.parse(reply.body, media, Status).message or said
    if 300 <= reply.status < 400:
        said = "redirects are not followed"
    problem = _quote(f"The receiver answered {reply.status}", said, secrets)
    if reply.status in RETRYABLE:
        return Answer("retry", reply.status, problem, retry_after=retry_after(reply))
    return Answer("too_large" if reply.status == 413 else "rejected", reply.status, problem)


def _quote(summary: str, said: str, secrets: Iterable[str]) -> str:
    """Receivers echo credentials, whole, in part or escaped. An answer that holds any is not repeated."""
    said = " ".join("".join(c if c.isprintable() else " " for c in said[: MAX_QUOTE * 2]).split())
    words = {word for secret in secrets for word in re.findall(r"\w+", secret.lower())} - {"bearer", "basic"}
    pieces = {word[start : start + 6] for word in words for start in range(max(1, len(word) - 5))}
    lowered, heard = said.lower(), set(re.findall(r"\w+", said.lower()))
    if any(piece in (lowered if len(piece) > 3 else heard) for piece in pieces):
        return f"{summary}. Its message is withheld, since it repeats a header's value."
    return f"{summary}: {said[:MAX_QUOTE]}" if said else f"{summary}."


def retry_after(reply: outbound.Reply) -> float | None:
    """The wait that a reply asks for, within a bound, or None if it asks for none that makes sense."""
    text = reply.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        seconds = float(text)
    else:
        try:
            when = parsedate_to_datetime(text)
            seconds = (when.replace(tzinfo=when.tzinfo or UTC) - timezone.now()).total_seconds()
        except ValueError, OverflowError:
            return None
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else None
