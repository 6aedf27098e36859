"""The runtime routes. Each has its own error codes for a bad query, which existing clients rely on."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error as StorageError
from django.db import connection, transaction
from django.http import QueryDict
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import nodes
from core.api.paging import page
from core.api.views import CoreView
from core.errors import Invalid, Unavailable
from core.lookups import get_project, get_session
from core.models import Session
from telemetry import history, hosts, schemas
from telemetry.observations import as_resource, observe
from telemetry.providers.reading import BATCH_SECONDS, READ_SECONDS
from telemetry.samples import UnreadableBlock

logger = logging.getLogger(__name__)

LIST_SECONDS = 10
HISTORY_SECONDS = 15
LIMITS = range(1, 101)
POINTS = range(2, 1001)
UNIX_SECONDS = range(2**53)


class ObservationsView(CoreView):
    @extend_schema(
        parameters=[
            OpenApiParameter("after", str, description="The `last_id` of the page before."),
            OpenApiParameter("limit", {"type": "integer", "minimum": 1, "maximum": 100, "default": 20}),
            OpenApiParameter("order", str, enum=["asc", "desc"], default="desc"),
        ],
        responses=schemas.RuntimeObservationList,
    )
    def get(self, request: Request) -> Response:
        """Reads a page of all projects' sessions from their providers."""
        query, code = request.query_params, "invalid_request_error"
        _once_each(query, ["after", "limit", "order"], code)
        limit, order = _integer(query, "limit", LIMITS, code, default=20), query.get("order", "desc")
        if order not in ("asc", "desc"):
            raise Invalid("order must be asc or desc.", code=code, param="order")
        late = Unavailable("The observations were not collected in time.", code="execution_unavailable")
        with _budget(LIST_SECONDS, late):
            listed = Session.objects.defer("metadata")
            sessions, has_more = page(listed, after=query.get("after") or None, limit=limit, order=order)
            observations = observe(sessions, BATCH_SECONDS)
        rows = [
            {"project_id": session.project_id, "observation": as_resource(observation, disk=True)}
            for session, observation in zip(sessions, observations, strict=True)
        ]
        first_id, last_id = (sessions[0].id, sessions[-1].id) if sessions else (None, None)
        return Response(
            {"object": "list", "data": rows, "has_more": has_more, "first_id": first_id, "last_id": last_id}
        )


class ObservationView(CoreView):
    @extend_schema(responses=schemas.RuntimeObservation)
    def get(self, request: Request, project_id: str, session_id: str) -> Response:
        """Reads one session from its provider."""
        _only(request.query_params, [], "unsupported_parameter")
        [observation] = observe([get_session(get_project(project_id), session_id)], READ_SECONDS)
        return Response(as_resource(observation))


class HistoryView(CoreView):
    @extend_schema(
        parameters=[
            OpenApiParameter("start", int, required=True, description="Unix seconds, inclusive."),
            OpenApiParameter("end", int, required=True, description="Exclusive; at most 24 hours later."),
            OpenApiParameter(
                "max_points", {"type": "integer", "minimum": 2, "maximum": 1000, "default": 120}
            ),
        ],
        responses=schemas.RuntimeHistory,
    )
    def get(self, request: Request, project_id: str, session_id: str) -> Response:
        """The session's stored samples, in buckets."""
        query, code = request.query_params, "invalid_request"
        _only(query, ["start", "end", "max_points"], "unsupported_parameter")
        start, end = _integer(query, "start", UNIX_SECONDS, code), _integer(query, "end", UNIX_SECONDS, code)
        max_points = _integer(query, "max_points", POINTS, code, default=120)
        if not start < end <= start + history.MAX_RANGE_SECONDS:
            raise Invalid("end must be after start, by at most 24 hours.", param="end")
        if end > time.time() + 1:
            raise Invalid("end may be at most one second in the future.", param="end")
        with _budget(HISTORY_SECONDS, history.HistoryUnavailable("The history could not be read.")):
            session = get_session(get_project(project_id), session_id)
            return Response(history.read(session, start, end, max_points))


class NodeView(nodes.NodeView):
    @extend_schema(
        parameters=[OpenApiParameter("range", str, enum=list(hosts.RANGES), default="1h")],
        responses=schemas.NodeDetail,
    )
    def get(self, request: Request, node_id: str) -> Response:
        """A node, with its machine's last figures and their history."""
        _only(request.query_params, ["range"], "invalid_request")
        range_name = request.query_params.get("range", "1h")
        if range_name not in hosts.RANGES:
            raise Invalid("range must be 1h, 6h or 24h.", param="range")
        node = nodes.node_in_path(node_id)
        listed = nodes.NodeSerializer(nodes.describe_nodes([node])[0]).data
        return Response({**listed, "host": hosts.latest(node), "history": hosts.history(node, range_name)})


def _only(query: QueryDict, names: list[str], code: str) -> None:
    for name in query:
        if name not in names:
            takes = f"only {', '.join(names)}" if names else "no parameters"
            raise Invalid(f"This route takes {takes}.", code=code, param=name[:100])
    _once_each(query, names, code)


def _once_each(query: QueryDict, names: list[str], code: str) -> None:
    for name in names:
        if len(query.getlist(name)) > 1:
            raise Invalid(f"{name} may be given only once.", code=code, param=name)


def _integer(query: QueryDict, name: str, allowed: range, code: str, *, default: int | None = None) -> int:
    text = str(query.get(name, default))
    if not re.fullmatch("[0-9]{1,16}", text) or int(text) not in allowed:
        bounds = "of Unix seconds" if allowed is UNIX_SECONDS else f"from {allowed[0]} to {allowed[-1]}"
        raise Invalid(f"{name} must be a whole number {bounds}.", code=code, param=name)
    return int(text)


@contextmanager
def _budget(seconds: float, failure: Unavailable) -> Iterator[None]:
    """Raises `failure` if storage fails or time runs out. Error text can quote data, so it is dropped."""
    deadline = time.monotonic() + seconds
    try:
        with transaction.atomic():
            with connection.cursor() as cursor:
                cursor.execute("SET LOCAL statement_timeout = %s", [round(seconds * 1000)])
            yield
    except (StorageError, UnreadableBlock) as error:
        logger.warning("%s (%s)", failure.message, type(error).__name__)
        raise failure from None
    if time.monotonic() > deadline:
        raise failure
