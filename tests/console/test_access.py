"""Walks every Console route, so that a new one cannot be left open."""

import re
import uuid

import pytest

from console import urls

OPEN = {"/login", "/admin/login/", "/logout"}


def routes(patterns=urls.urlpatterns):
    for pattern in patterns:
        if hasattr(pattern, "url_patterns"):
            yield from routes(pattern.url_patterns)
        else:
            path = re.sub("<int:[^>]+>", "999999", f"/{pattern.pattern}")
            yield re.sub("<[^>]+>", str(uuid.UUID(int=1)), path)


@pytest.fixture
def guarded():
    return [path for path in routes() if path not in OPEN]


def test_every_route_needs_a_sign_in(client, install, guarded):
    for path in guarded:
        for response in (client.get(path), client.post(path)):
            assert (path, response.status_code) == (path, 302)
            assert response.url.startswith("/login")


def test_a_read_only_operator_can_post_nowhere(viewer, guarded):
    assert [path for path in guarded if viewer.post(path).status_code != 403] == ["/password"]


def test_an_empty_install_has_no_broken_page(console, viewer, guarded):
    for path in guarded:
        expected = (404, 405) if re.search("999999|0000-0", path) else (200, 302, 405)
        for operator in (console, viewer):
            assert operator.get(path).status_code in expected, path


@pytest.mark.parametrize("value", ["\0", "<b>", "9" * 30, "-1"])
def test_no_parameter_breaks_a_page(console, app, session, node, value):
    names = [
        "q",
        "state",
        "provider",
        "sort",
        "page",
        "project",
        "node",
        "range",
        "from",
        "to",
        "since",
        "command",
        "icontains",
        "month",
    ]
    pages = ["/sessions", "/apps", "/logs", "/projects", f"/apps/{app.id}", f"/sessions/{session.id}"]
    for path in [*pages, f"/nodes/{node.id}", f"/apps/{app.id}/usage"]:
        for name in names:
            response = console.get(path, {name: value})
            assert response.status_code in (200, 400, 404), (path, name)
            assert "<b>" not in response.text


@pytest.mark.parametrize("start, end", [(0, 1), (9999999000, 9999999999), (5, 5), (0, 9999999999)])
def test_no_range_breaks_a_page(console, app, session, start, end):
    for path in (f"/apps/{app.id}", f"/sessions/{session.id}"):
        page = console.get(path, {"from": start, "to": end})
        assert page.status_code in (200, 400)
        if page.status_code == 200:
            assert console.get(page.context["viewer"]["volume"]).status_code in (200, 400)
