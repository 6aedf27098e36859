import subprocess
from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from core.stack.roles import sandscope
from core.tasks import expire_records
from telemetry.models import SessionFigures, Sweep
from tests.conftest import client_with
from tests.support.stack import Stack


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {family.name.removeprefix("sandscope_"): family.samples for family in families}


def test_the_metrics_key_opens_metrics_and_nothing_else(member):
    scraper = client_with(settings.METRICS_KEY)
    assert scraper.get("/metrics").status_code == 200
    assert scraper.get("/core/v1/projects").status_code == 401
    assert member.get("/metrics").status_code == 401


def test_gauges_cover_the_queue_and_the_logs(operator, member, app):
    member.post(
        "/v1/apps/api/logs", b'{"message": "a"}\n{"message": "b"}', content_type="application/x-ndjson"
    )
    expire_records.delay()
    gauges = scrape(operator)
    assert gauges["log_lines"][0].value == 2
    assert gauges["queued_tasks"][0].value == 1
    assert gauges["queue_lag_seconds"][0].value > 0


@pytest.mark.parametrize("age, shown", [(0, [64.0]), (3600, [])])
def test_a_session_has_gauges_only_while_its_figures_are_fresh(operator, session, age, shown):
    session.name = 'say "hi"\n\\n'
    session.save()
    sampled_at = timezone.now() - timedelta(seconds=age)
    SessionFigures.objects.create(session=session, status="observed", sampled_at=sampled_at, memory_bytes=64)
    gauges = scrape(operator)
    assert [sample.value for sample in gauges["session_memory_bytes"]] == shown
    assert all(sample.labels["name"] == session.name for sample in gauges["session_memory_bytes"])
    assert gauges["session_cpu_cores"] == []


def test_the_page_says_when_no_sampler_runs(install, admin_client):
    Sweep.objects.all().delete()
    assert "No samples are being taken" in admin_client.get("/system").text


def test_the_doctor_passes_a_running_stack(stack):
    said = subprocess.run(sandscope("doctor"), env=stack.env, capture_output=True, text=True).stdout
    for check in ("Settings", "PostgreSQL", "Redis", "Log storage"):
        assert f"ok    {check}\n" in said


def test_the_doctor_says_what_to_do_when_nothing_runs(tmp_path):
    done = subprocess.run(sandscope("doctor"), env=Stack(tmp_path).env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "FAIL  PostgreSQL: It cannot be reached (OperationalError): run `sandscope up`" in done.stdout
