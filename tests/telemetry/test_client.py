"""What the admin client makes of the runtime routes' answers, once they are altered."""

import json
import uuid

import pytest

import glac
from core.models import Session
from tests.support.receiver import Receiver
from tests.telemetry.rig import T0, history_of, observation_of


@pytest.fixture
def admin():
    """A client whose server gives its `answer`."""
    with Receiver() as server, glac.AdminClient(server.url, "key") as client:
        server.answer = lambda call: (200, {}, json.dumps(client.answer).encode())
        yield client


def test_an_unknown_provider_type_is_no_error(fleet, operator, session, admin):
    fleet.report(fleet.allocate(session))
    admin.answer = observation_of(operator, session) | {"provider_type": "firecracker"}
    assert admin.retrieve_runtime_observation(session.project_id, session.id) == admin.answer


def copies(series, count):
    return [series | {"allocation_id": str(uuid.uuid4())} for _ in range(count)]


@pytest.mark.parametrize(
    "alter, fault",
    [
        (lambda body: body.update(disk=None), "unknown field"),
        (lambda body: body["series"][0]["points"].reverse(), "out of order"),
        (lambda body: body["token_usage"].reverse(), "out of order"),
        (lambda body: body["series"].extend(body["series"]), "two series"),
        (lambda body: body["series"].extend(copies(body["series"][0], 64)), "length <= 64"),
        (lambda body: body["series"][0].update(allocation_id=None), "allocation_id"),
        (lambda body: body["token_usage"][0].update(input_tokens=-1), "input_tokens"),
    ],
)
def test_one_fault_rejects_a_history(fleet, operator, session, admin, alter, fault):
    def read():
        return admin.retrieve_runtime_history(session.project_id, session.id, start=T0, end=T0 + 31)

    Session.objects.update(input_tokens=7, output_tokens=1)
    allocation = fleet.allocate(session)
    for second in (0, 30):
        fleet.sample(second, allocation)
    admin.answer = history_of(operator, session)
    assert read() == admin.answer
    alter(admin.answer)
    with pytest.raises(glac.GlacError, match=fault) as refusal:
        read()
    assert (refusal.value.status, refusal.value.code) == (502, "invalid_admin_response")
