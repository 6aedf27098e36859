import json

import pytest
from standardwebhooks import Webhook as Verifier

from core import events
from destinations import webhooks
from destinations.models import Webhook
from tests.conftest import key_client


@pytest.fixture
def hook(clock, member, collector):
    return member.post("/v1/webhooks", {"url": f"{collector.url}/hook/private-part"}).json()


def send(hook):
    while webhooks.send_pending(hook["id"]) == 0:
        pass


def deliveries(client, hook):
    return client.get(f"/v1/webhooks/{hook['id']}/deliveries").json()["data"]


def test_events_of_the_project_are_signed_and_sent_in_order(hook, project, outsider, collector):
    emitted = [
        events.emit(project, name, {"n": 1}) for name in ("destination.failing", "destination.recovered")
    ]
    events.emit(outsider.key.project, "destination.failing", {})
    send(hook)
    bodies = [Verifier(hook["secret"]).verify(call.body, dict(call.headers)) for call in collector.calls]
    assert [(body["id"], body["type"], body["data"]) for body in bodies] == [
        (str(it.id), it.type, it.data) for it in emitted
    ]


def test_the_secret_and_the_url_are_not_shown_or_stored_plainly(hook, member, project, outsider, collector):
    shown = member.get("/v1/webhooks").content.decode() + str(list(Webhook.objects.values()))
    assert hook["secret"] not in shown and "private-part" not in shown
    assert hook["origin"] == collector.url
    assert outsider.get(f"/v1/webhooks/{hook['id']}").status_code == 404
    assert key_client(project, ["write"]).delete(f"/v1/webhooks/{hook['id']}").status_code == 403
    assert member.delete(f"/v1/webhooks/{hook['id']}").status_code == 204


def test_a_failure_is_retried_under_the_same_id_and_at_last_given_up(hook, member, project, collector, clock):
    collector.answer = lambda call: 500
    events.emit(project, "alert.firing", {})
    for wait in webhooks.RETRIES:
        assert webhooks.send_pending(hook["id"]) == pytest.approx(wait, abs=0.9)
        clock.shift(wait)
    assert webhooks.send_pending(hook["id"]) is None
    [delivery] = deliveries(member, hook)
    assert (delivery["state"], delivery["attempts"], delivery["last_error"]) == (
        "failed",
        12,
        "The receiver answered 500.",
    )
    assert {call.headers["webhook-id"] for call in collector.calls} == {delivery["event_id"]}


def test_slacks_format_keeps_text_as_text_and_types_can_be_chosen(hook, member, project, collector):
    member.patch(f"/v1/webhooks/{hook['id']}", {"format": "slack", "events": ["alert.*"]})
    events.emit(project, "destination.failing", {})
    events.emit(project, "alert.firing", {"message": "<!channel> & co"})
    send(hook)
    [call] = collector.calls
    assert json.loads(call.body)["text"] == "*alert.firing* in acme\n&lt;!channel&gt; &amp; co"
    assert deliveries(member, hook)[0]["state"] == "delivered"


def test_a_webhook_can_be_tested_and_cannot_reach_a_private_address(hook, member, collector, settings):
    assert member.post(f"/v1/webhooks/{hook['id']}/test").status_code == 200
    collector.answer = lambda call: 404
    assert member.post(f"/v1/webhooks/{hook['id']}/test").status_code == 422
    settings.OUTBOUND_ALLOW = []
    assert (
        member.post("/v1/webhooks", {"url": collector.url}).json()["error"]["code"] == "address_not_allowed"
    )
