import json
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from destinations import backlog, delivery
from logs import catalog, ingest
from tests.otlp.messages import JSON, MESSAGES, as_protobuf
from tests.support.receiver import Receiver

SECRET = "Basic c2VjcmV0LXZhbHVlLTEyMw=="


def attributes_of(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Collector(Receiver):
    """Reads what it accepted with protobuf's own parsers."""

    def requests(self, signal):
        for call in list(self.calls):
            if call.path.partition("?")[0].endswith(signal) and call.status < 300:
                is_json = call.headers["Content-Type"] == JSON
                yield (
                    as_protobuf(signal, call.body.decode())
                    if is_json
                    else MESSAGES[signal][0].FromString(call.body)
                )

    def records(self, signal):
        """(resource attributes, record) for all but the tests of the connection."""
        word = {"logs": "logs", "traces": "spans", "metrics": "metrics"}[signal]
        return [
            (attributes, record)
            for request in self.requests(signal)
            for resource in getattr(request, f"resource_{word}")
            if "sandscope.destination" not in (attributes := attributes_of(resource.resource.attributes))
            for scope in getattr(resource, f"scope_{word}")
            for record in getattr(scope, "log_records" if signal == "logs" else word)
        ]

    @property
    def messages(self):
        return [record.body.string_value for _, record in self.records("logs")]


@pytest.fixture
def collector(settings):
    settings.OUTBOUND_ALLOW = ["127.0.0.1/32"]
    with Collector() as running:
        yield running


@pytest.fixture
def second(collector):
    with Collector() as running:
        yield running


@pytest.fixture
def clock():
    with time_machine.travel(
        timezone.now().replace(hour=12, minute=0, second=1) + timedelta(days=1)
    ) as traveller:
        yield traveller


@pytest.fixture
def create(clock, member, app, collector):
    def create(name="sink", to=collector, **fields):
        given = {"name": name, "endpoint": to.url, "signals": ["logs"], "headers": {"Authorization": SECRET}}
        response = member.post("/v1/destinations", given | fields)
        assert response.status_code == 201, response.json()
        return response.json()

    return create


def export():
    """What one beat leads to."""
    for feed_id in backlog.due_feeds():
        while delivery.send_pending(feed_id) == 0:
            pass


def export_for(clock, seconds, step=60):
    for _ in range(seconds // step):
        export()
        clock.shift(step)
    export()


def write(app, *lines):
    ingest.append(catalog.app_log(app), [{"message": it} if isinstance(it, str) else it for it in lines])


def status(client, name="sink"):
    return client.get(f"/v1/destinations/{name}").json()["status"]


def events(client):
    return [event["type"] for event in client.get("/v1/events?order=asc").json()["data"]]


def notices(client):
    return [
        json.loads(line)
        for line in b"".join(client.get("/v1/apps/api/logs?event=export.dropped")).splitlines()
    ]
