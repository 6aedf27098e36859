"""Walks the URL configuration, so that a new route is checked without anyone remembering to add it."""

import re
import uuid
from importlib import import_module

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver
from rest_framework.views import APIView
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from core import keys, nodes
from core.audit import SYSTEM
from tests.conftest import client_with, key_client

PUBLIC = {"health", "openapi.json", "docs", "login", "logout", "admin/login/", "admin/logout/"}
METHODS = ("get", "post", "put", "patch", "delete")


def walk(patterns, prefix=""):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from walk(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield prefix + str(pattern.pattern), getattr(pattern.callback, "view_class", None)


def is_api(view):
    return view is not None and issubclass(view, APIView)


ROUTES = [(route, view) for route, view in walk(get_resolver().url_patterns) if route not in PUBLIC]
CALLS = [(m, route) for route, view in ROUTES if is_api(view) for m in METHODS if hasattr(view, m)]
PAGES = [route for route, view in ROUTES if not is_api(view) and "(?P" not in route]
PROJECT_CALLS = [(method, route) for method, route in CALLS if route.startswith(("v1/", "api/"))]
CORE_CALLS = [call for call in CALLS if call not in PROJECT_CALLS]


def fill(route, **known):
    def value(part):
        return str(known.get(part[2], 1 if part[1] == "int:" else uuid.uuid4()))

    return "/" + re.sub(r"<(\w+:)?(\w+)>", value, route)


def answers(client, calls, **known):
    return {
        (method, route): getattr(client, method)(fill(route, **known)).status_code for method, route in calls
    }


def other_than(statuses, *expected):
    return {call: status for call, status in statuses.items() if status not in expected}


@pytest.fixture
def strangers(project):
    revoked = key_client(project)
    keys.revoke_key(revoked.key, actor=SYSTEM)
    node_key = nodes.create_node("far", actor=SYSTEM)[1]
    return {"no key": client_with(""), "revoked": revoked, "node": client_with(node_key)}


def test_the_walk_finds_every_kind_of_route():
    assert ("get", "core/v1/projects") in CORE_CALLS
    assert ("post", "v1/apps") in PROJECT_CALLS
    assert "sessions" in PAGES


@pytest.mark.parametrize("who", ["no key", "revoked", "node"])
def test_no_route_serves_a_stranger(strangers, who):
    assert other_than(answers(strangers[who], CALLS), 401) == {}


def test_a_project_key_opens_no_core_route(member):
    assert other_than(answers(member, CORE_CALLS), 401) == {}


def test_the_core_key_opens_no_project_route(operator):
    assert other_than(answers(operator, PROJECT_CALLS), 401) == {}


def test_a_read_key_changes_nothing(reader):
    assert other_than(answers(reader, [call for call in PROJECT_CALLS if call[0] != "get"]), 403) == {}


def test_a_write_key_reads_nothing(project):
    reads = [call for call in PROJECT_CALLS if call[0] == "get" and call[1] != "api/client-handshake"]
    assert other_than(answers(key_client(project, ["write"]), reads), 403) == {}


def test_only_an_admin_key_changes_where_data_is_sent(project):
    changes = [
        (m, route) for m, route in PROJECT_CALLS if m != "get" and re.search("destinations|webhooks", route)
    ]
    assert changes
    assert other_than(answers(key_client(project, ["read", "write"]), changes), 403) == {}


def test_a_sessions_token_only_reports(project, session):
    token = key_client(project, ["write"], session=session)
    assert set(other_than(answers(token, CALLS, id=session.id, session_id=session.id), 401, 403)) == {
        ("post", "api/network/observations"),
        ("post", "api/runs"),
        ("post", "v1/logs"),
        ("post", "v1/metrics"),
        ("post", "v1/traces"),
        ("post", "v1/sandboxes/<str:id>/exec/<str:command>/output"),
    }


def test_another_projects_objects_are_not_found(outsider, app, session):
    named = [call for call in PROJECT_CALLS if re.search(r"(apps|sandboxes|sessions)/<", call[1])]
    known = {
        "app": app.name,
        "name": app.name,
        "session_id": session.id,
        "id": session.id,
        "command": "exe-start",
    }
    assert len(named) > 8
    assert other_than(answers(outsider, named, **known), 404) == {}


@pytest.mark.parametrize("method", ["get", "post"])
def test_no_page_opens_without_signing_in_whatever_the_key(operator, method):
    visitor = Client(headers={"Authorization": f"Bearer {operator.secret}"})
    for route in PAGES:
        response = getattr(visitor, method)(fill(route))
        assert (response.status_code, "login" in response.get("Location", "")) == (302, True), route


def test_no_socket_serves_a_stranger(stack):
    revoked = stack.member()
    (key,) = stack.core.get(path := f"/core/v1/projects/{revoked.project['id']}/keys").json()["data"]
    stack.core.delete(f"{path}/{key['id']}")
    sockets = [str(route.pattern) for route in import_module("core.site.asgi").websocket_routes]
    # Socket.IO authenticates in its own handshake, which the tests of its pushes cover.
    sockets = [route for route in sockets if "socket" not in route]
    assert len(sockets) >= 3
    for route in sockets:
        for secret in ("", revoked.secret, stack.core.secret):
            headers = {"Authorization": f"Bearer {secret}".strip(), "X-Agent-Service-Token": secret}
            with (
                pytest.raises((InvalidStatus, ConnectionClosed)),
                connect(f"ws://127.0.0.1:{stack.port}/{route}", additional_headers=headers) as socket,
            ):
                socket.recv(30)
