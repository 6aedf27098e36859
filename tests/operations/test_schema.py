"""Schemathesis on our own OpenAPI document. SCHEMA_EXAMPLES=100 makes it a deep run."""

import os
import socket

import pytest
import schemathesis
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from core import outbound, sessions
from core.api.reference import document
from tests.conftest import key_client

checks.load_all_checks()
CHECKS = checks.CHECKS.get_by_names(
    [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
    ]
)
schemathesis.serializer.alias("application/x-ndjson", "application/json")
SCHEMA = schemathesis.openapi.from_dict(document())
OPERATIONS = [(method.upper(), path) for path, methods in document()["paths"].items() for method in methods]


@pytest.fixture
def offline(monkeypatch):
    """Generated URLs are never looked up or called: each one answers 200."""

    def look_up(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    async def exchange(*arguments):
        return outbound.Reply(200, {}, b"")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(outbound, "_exchange", exchange)


@pytest.fixture
def application(known):
    """It shares the test's transaction. It comes after `known`, whose client connects these again."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield get_wsgi_application()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


@pytest.fixture
def known(offline, operator, member, project, app, session, node):
    """Objects that exist, by the path parameter that names them, so that calls get past the 404."""
    allocation = sessions.register_allocation(session, provider_type="docker", native_id="c", state="running")
    member.post("/v1/apps/api/logs", {"message": "hello"})
    member.post("/v1/destinations", {"name": "d", "endpoint": "https://receiver.example"})
    return {
        **dict.fromkeys(("id", "session_id"), session.id),
        "project_id": project.id,
        "account_id": project.account_id,
        "allocation_id": allocation.id,
        "key_id": key_client(project).key.id,
        "node_id": node.id,
        "app": app.name,
        "name": "d",
        "command": "exe-start",
        "plan": "free",
    }


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("method, path", OPERATIONS)
def test_answers_are_in_the_schema(application, known, operator, member, method, path):
    operation = SCHEMA[path][method]
    secret = (member if path.startswith(("/v1/", "/api/")) else operator).secret
    headers = {"Authorization": f"Bearer {secret}", "X-Agent-Service-Token": secret}

    @settings(max_examples=int(os.environ.get("SCHEMA_EXAMPLES", 5)), phases=[Phase.generate])
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]))
    def check(case):
        given = case.path_parameters or {}
        case.path_parameters = given | {name: str(known[name]) for name in given if name in known}
        # A follow never ends.
        case.query = {name: value for name, value in (case.query or {}).items() if name != "follow"}
        case.headers = {**(case.headers or {}), **headers}
        case.validate_response(case.call(app=application), checks=CHECKS)

    check()
