"""An operator's read is audited before any line is shown, on every path."""

import json

import pytest
from django.db import OperationalError, connection

from core.models import AuditEntry
from tests.logs.lines import at, body_of, write

SECRET = "the quick brown fox"


@pytest.fixture
def paths(member, app, session, project):
    lines = [{"message": f"{SECRET} {n}", "ts": at(n)} for n in range(5)]
    write(member, lines)
    write(member, lines, f"/v1/sandboxes/{session.id}/exec/exe-start/output")
    cursor = json.loads(member.get("/v1/apps/api/logs?tail=1").content)["cursor"]
    own = f"/apps/{app.id}"
    return {
        "view": f"{own}/lines?tail=100",
        "older": f"{own}/lines?tail=2&before={cursor}",
        "context": f"{own}/lines?tail=2&around={cursor}",
        "download": f"{own}/lines?download=true",
        "follow": f"{own}/lines?follow=true&tail=5",
        "histogram": f"{own}/volume",
        "search": f"/projects/{project.id}/lines?tail=100&icontains=FOX",
        "search context": f"/projects/{project.id}/lines?app=api&around={cursor}",
        "output": f"/sessions/{session.id}/lines?tail=100",
        "output histogram": f"/sessions/{session.id}/volume",
    }


def reads():
    return AuditEntry.objects.filter(action="log.read")


def test_each_path_makes_one_entry(viewer, paths):
    for count, (name, path) in enumerate(paths.items(), 1):
        response = viewer.get(path)
        assert (name, response.status_code, reads().count()) == (name, 200, count)
        entry = reads().latest("created_at")
        assert (entry.actor_type, entry.actor_id, entry.project_name) == ("operator", "viewer", "acme")
        assert entry.log_read["follow"] == (name == "follow")
        if name != "follow" and "histogram" not in name:
            assert SECRET.encode() in body_of(response)


def test_nothing_is_shown_when_the_entry_cannot_be_written(console, paths):
    def fail(execute, sql, *arguments):
        if AuditEntry._meta.db_table in str(sql):
            raise OperationalError
        return execute(sql, *arguments)

    for path in paths.values():
        with connection.execute_wrapper(fail):
            response = console.get(path)
        assert response.status_code == 503
        assert SECRET not in response.text


def test_nobody_reads_without_signing_in(client, paths):
    assert {client.get(path).status_code for path in paths.values()} == {302}


def test_pages_hold_no_lines_themselves(console, paths, app, session, project):
    for path in ("/", f"/apps/{app.id}", f"/sessions/{session.id}", f"/logs?project={project.id}"):
        response = console.get(path)
        assert response.status_code == 200
        assert SECRET not in response.text
    assert not reads().exists()


def test_a_bad_filter_is_named_beside_the_form(console, app):
    response = console.get(f"/apps/{app.id}?status=teapot&icontains=kept")
    assert response.status_code == 400
    assert "`status` must look like" in response.text
    assert 'value="kept"' in response.text


def test_a_time_with_no_zone_is_the_readers(console, app):
    console.cookies["sandscope_zone"] = "Asia/Tokyo"
    viewer = console.get(f"/apps/{app.id}?since=2026-03-01 09:00&until=2026-03-01T05:00:00Z").context[
        "viewer"
    ]
    assert "since=2026-03-01T00%3A00%3A00" in viewer["options"]["lines"]
    assert "until=2026-03-01T05%3A00%3A00" in viewer["options"]["lines"]
    assert viewer["options"]["follow"] is False


def test_usage_and_deletion(console, member, app, paths):
    totals = console.get(f"/apps/{app.id}/usage").context["totals"]
    assert [total["lines"] for total in totals] == [5, 5, 0, 0]
    assert console.post(f"/apps/{app.id}/delete-lines", {"cutoff": "soon"}).status_code == 400
    assert console.post(f"/apps/{app.id}/delete-lines", {"cutoff": at(3)}).status_code == 302
    assert len(console.get(paths["view"]).content.splitlines()) == 2


@pytest.mark.parametrize(
    "query, found", [("icontains=FOX", 5), ("icontains=FOX&case=on", 0), ("contains=fox 3", 1)]
)
def test_a_search_ignores_case_unless_told(console, app, paths, query, found):
    lines = console.get(f"/apps/{app.id}?{query}").context["viewer"]["options"]["lines"]
    assert len(console.get(lines).content.splitlines()) == found
