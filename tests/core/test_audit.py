from datetime import UTC, datetime

import pytest

from core import audit
from core.models import AuditEntry, Key

ENTRIES = "/admin/core/auditentry/"


@pytest.fixture
def entry(app):
    since = datetime(2026, 1, 2, tzinfo=UTC)
    audit.record_log_read(audit.Actor("operator", "ada"), app, since=since, until=None, follow=True)
    return AuditEntry.objects.get(action="log.read")


def test_a_project_reads_its_own_audit_log(member, outsider, entry):
    (read,) = member.get("/v1/audit?action=log.read").json()["data"]
    assert read["actor"] == {"type": "operator", "id": "ada"}
    assert read["log_read"] == {"app": "api", "since": "2026-01-02T00:00:00Z", "until": None, "follow": True}
    assert outsider.get("/v1/audit?action=log.read").json()["data"] == []


@pytest.mark.parametrize(
    "query, count",
    [
        ("actor_id=ada&project_name=acme&app_name=api", 1),
        ("actor_id=bob", 0),
        ("actor_id=ada&created_at__year=2001", 0),
    ],
)
def test_the_admin_filters_entries(admin_client, entry, query, count):
    assert admin_client.get(f"{ENTRIES}?{query}").context["cl"].result_count == count


def test_nobody_edits_or_deletes_an_entry_in_the_admin(admin_client, entry):
    assert admin_client.get(f"{ENTRIES}{entry.id}/change/").status_code == 200
    for action in ("change", "delete"):
        assert admin_client.post(f"{ENTRIES}{entry.id}/{action}/", {"post": "yes"}).status_code == 403
    assert admin_client.post(f"{ENTRIES}add/").status_code == 403


def test_the_admin_shows_no_secret(admin_client, node, member):
    page = admin_client.get(f"/admin/core/node/{node.id}/change/")
    assert node.name in page.text
    assert node.digest not in page.text
    assert admin_client.get(f"/admin/core/key/{Key.objects.get().id}/change/").status_code == 404
