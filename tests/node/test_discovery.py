"""The rules that turn a sighting into a session or an instance."""

import secrets
import time
import uuid
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from core import applications, discovery, evidence, nodes, sessions
from core.audit import SYSTEM
from core.evidence import Evidence
from core.models import Allocation, Instance, Notice, Session
from core.sightings import COMPOSE_NUMBER, COMPOSE_PROJECT, COMPOSE_SERVICE, Sighting
from core.signals import allocation_changed, sessions_expiring

COMPOSE = {COMPOSE_PROJECT: "shop", COMPOSE_SERVICE: "web"}


class Box:
    """A container, as its node reports it."""

    def __init__(self, node, name="box", labels=None, **short_labels):
        self.node, self.name, self.id = node, name, secrets.token_hex(32)
        self.labels = (labels or {}) | {f"sandscope.{key}": value for key, value in short_labels.items()}

    def seen(self, state="running", **more):
        sighting = Sighting(native_id=self.id, name=self.name, state=state, labels=self.labels, **more)
        return discovery.apply("docker", self.node, [sighting])[0]

    @property
    def allocation(self):
        return Allocation.objects.get(native_id=self.id)

    def register(self, session, native_id=None, state="running"):
        return sessions.register_allocation(
            session, provider_type="docker", native_id=native_id or self.id, state=state, node=self.node
        )


@pytest.fixture
def changes():
    """Each change of an allocation's state, with the exit code that was stored at that moment."""
    heard = []

    def hear(allocation, **_):
        heard.append((allocation.state, Allocation.objects.get(id=allocation.id).evidence.get("exit_code")))

    allocation_changed.connect(hear)
    yield heard
    allocation_changed.disconnect(hear)


def test_a_plain_container_is_a_hosted_session_of_default(node):
    box = Box(node, "builder")
    verdict = box.seen()
    session = Session.objects.get()
    assert (session.name, session.mode, session.project.name) == ("builder", "openai_hosted", "default")
    assert (verdict.session_id, box.allocation.state) == (session.id, "running")
    assert box.seen() == verdict


def test_labels_choose_the_project_and_the_id(node, project):
    id = uuid.uuid4()
    verdict = Box(node, project="acme", session=f" {str(id).upper()}").seen()
    assert (verdict.project_id, verdict.session_id) == (project.id, id)
    assert not Notice.objects.exists()


@pytest.mark.parametrize(
    "labels, app",
    [
        ({"sandscope.app": "api"}, "api"),
        ({"sandscope.app": "my api/2"}, "my-api-2"),
        (COMPOSE | {COMPOSE_NUMBER: "1"}, "shop-web"),
        (COMPOSE | {COMPOSE_NUMBER: "1", "sandscope.app": "api"}, "api"),
        (COMPOSE, ""),
    ],
)
def test_what_makes_an_instance(node, labels, app):
    verdict = Box(node, labels=labels).seen()
    assert (verdict.kind, verdict.app) == ("instance" if app else "allocation", app)


def test_an_instance_follows_its_container(node):
    box = Box(node, app="api", version="v2", managed="True")
    box.seen(address="127.0.0.1:81")
    for state, address in [("paused", ""), ("stopped", ""), ("running", "127.0.0.1:82"), ("removed", "")]:
        box.seen(state, address=address)
        assert Instance.objects.get().state == state
    instance = Instance.objects.get()
    assert (instance.version, instance.address, instance.managed) == ("v2", "127.0.0.1:82", True)


def test_an_instance_takes_an_address_that_comes_late(node):
    box = Box(node, app="api")
    box.seen("stopped")
    assert box.seen(address="10.0.0.2:80").address == "10.0.0.2:80"


def test_what_is_not_discovered(node):
    assert Box(node, ignore="TRUE", app="api").seen() is None
    assert Box(node).seen(discover=False) is None
    assert Box(node).seen("created") is None
    assert Box(node).seen("stopped", evidence=Evidence(finished_at=time.time() - 8 * 86400)) is None
    assert not Session.objects.exists() and not Instance.objects.exists()


@pytest.mark.parametrize("case", ["does not exist", "may not serve", "is taken", "is not a UUID"])
def test_a_label_that_cannot_be_followed_means_default_and_a_notice(node, session, case):
    id = {"is taken": str(session.id), "is not a UUID": "seven"}.get(case, str(uuid.uuid4()))
    if case == "may not serve":
        node, _ = nodes.create_node("far", projects=[], actor=SYSTEM)
    box = Box(node, project="nope" if case == "does not exist" else "acme", session=id)
    box.seen()
    box.seen()
    placed = box.allocation.session
    assert placed.project.name == "default" and str(placed.id) != id
    assert case in Notice.objects.get(session=placed).message
    assert not session.allocations.exists()


def test_a_misplaced_instance_takes_no_requests(node):
    box = Box(node, project="nope", app="api", managed="true")
    for _ in range(2):
        verdict = box.seen(address="10.0.0.2:80")
        assert (verdict.address, verdict.managed) == ("", False)
    assert Notice.objects.count() == 1


@pytest.mark.parametrize("spelling", [lambda box: box.id[:12], lambda box: box.id[:20], lambda box: box.name])
def test_what_was_registered_first_is_not_discovered_too(node, session, spelling):
    box = Box(node)
    registered = box.register(session, spelling(box))
    assert box.seen().id == registered.id == box.allocation.id
    assert Session.objects.count() == 1


def test_a_registered_allocation_keeps_its_state_but_gains_evidence(node, session):
    box, other = Box(node), uuid.uuid4()
    box.register(session)
    box.labels = {"sandscope.session": str(other)}
    box.seen("removed", discover=False, evidence=Evidence(started_at=1, exit_code=3, removed=True))
    allocation = box.allocation
    assert (allocation.state, allocation.claimed_session) == ("running", str(other))
    assert evidence.load(allocation.evidence).exit_code == 3


def test_registering_moves_what_was_discovered(node, session):
    box = Box(node)
    found = box.seen()
    box.register(session)
    assert (box.seen().id, box.seen().session_id) == (found.id, session.id)


def ended(seconds_ago):
    return Evidence(started_at=time.time() - 7200, finished_at=time.time() - seconds_ago)


@pytest.mark.parametrize("holder", ["discovered", "registered", "instance", "not discovered"])
def test_a_name_waits_for_the_next_container_if_an_old_one_holds_it(node, project, session, holder):
    old, new = Box(node, app="api" if holder == "instance" else ""), Box(node)
    if holder == "registered":
        old.register(sessions.create_session(project))
    old_news = {"evidence": ended(3600), "discover": holder != "not discovered"}
    old.seen("stopped", **old_news)
    registered = new.register(session, "box")
    old.seen("stopped", **old_news)
    old.seen("removed", **old_news)
    assert new.seen().id == registered.id == session.allocations.get().id


@pytest.mark.parametrize(
    "state, seconds_ago, moves", [("running", 0, True), ("creating", 0, False), ("released", 3600, True)]
)
def test_when_a_name_means_a_stopped_container(node, session, state, seconds_ago, moves):
    box = Box(node)
    found = box.seen("stopped", evidence=ended(seconds_ago))
    assert (box.register(session, "box", state).id == found.id) is moves


def test_a_stopped_container_that_runs_again_goes_to_whoever_waits_for_its_name(node, session):
    box = Box(node)
    found = box.seen("stopped", evidence=ended(3600))
    registered = box.register(session, "/box")
    for _ in range(2):
        assert box.seen(evidence=Evidence(started_at=time.time())).id == registered.id
    earlier = Allocation.objects.get(id=found.id)
    assert (earlier.state, earlier.session_id) == ("released", found.session_id)


def test_what_was_deleted_is_not_discovered_again(node):
    box, replica = Box(node), Box(node, "replica", app="api")
    box.seen(), replica.seen()
    sessions.delete_session(box.allocation.session, actor=SYSTEM)
    applications.remove_instance(Instance.objects.get(), actor=SYSTEM)
    assert [box.seen(), box.seen("stopped"), box.seen(), replica.seen()] == [None] * 4
    assert (Session.objects.count(), Instance.objects.get().state) == (0, "removed")


def test_a_dismissed_name_hides_one_container_only(node, session):
    box = Box(node)
    box.register(session, box.name)
    sessions.delete_session(session, actor=SYSTEM)
    assert box.seen() is None and box.seen() is None
    assert Box(node, box.name).seen() is not None


def test_a_rename_is_followed(node):
    box = Box(node, "before")
    box.seen()
    box.name = "after\0"
    box.seen()
    assert Session.objects.get().name == "after\ufffd"


def test_each_end_is_recorded_once_with_its_evidence_first(node, changes):
    box, now = Box(node), time.time()
    runs = [Evidence(started_at=now - 9 + n, finished_at=now - 8.5 + n, exit_code=n) for n in (1, 2)]
    for _ in range(2):
        for run in runs:
            box.seen("stopped", evidence=run, past=True)
        box.seen(evidence=Evidence(started_at=now))
    running = ("running", None)
    assert changes == [running, ("cleanup_pending", 1), running, ("cleanup_pending", 2), running]


def test_a_witnessed_removal_is_final(node, changes):
    box, now = Box(node), time.time()
    for started_at in (now, now + 0.01):
        box.seen("removed", evidence=Evidence(started_at=started_at, removed=True, end_witnessed=True))
    assert [state for state, _ in changes] == ["running", "released"]


def test_a_late_report_keeps_the_time_of_the_end_by_cores_clock(node):
    node.clock_skew_seconds = 900
    box = Box(node)
    box.seen("removed", evidence=Evidence(started_at=1, finished_at=time.time() + 900 - 60))
    assert (timezone.now() - box.allocation.ended_at).total_seconds() == pytest.approx(60, abs=10)


def test_a_node_that_lost_its_state_erases_no_evidence(node):
    box, now = Box(node), time.time()
    box.seen("stopped", evidence=Evidence(started_at=now, oom_events=2, peak_memory_bytes=9, exit_code=0))
    box.seen("stopped", evidence=Evidence(started_at=now))
    kept = evidence.load(box.allocation.evidence)
    assert (kept.oom_events, kept.peak_memory_bytes, kept.exit_code) == (2, 9, 0)


def test_a_full_list_ends_only_what_is_missing_from_this_node(node, session):
    far, _ = nodes.create_node("far", actor=SYSTEM)
    stays, goes, elsewhere, to_come = Box(node, "a"), Box(node, "b"), Box(far, "c"), Box(node, "d")
    for box in (stays, goes, elsewhere, Box(node, "e", app="api")):
        box.seen()
    to_come.register(session)
    discovery.apply("docker", node, [], present=[stays.id])
    assert [box.allocation.state for box in (stays, goes, elsewhere)] == ["running", "released", "running"]
    assert goes.allocation.evidence["removed"] and to_come.allocation.evidence == {}
    assert Instance.objects.get().state == "removed"


def test_an_ended_session_goes_with_its_last_data(node, session):
    running, empty, with_data = (Box(node, name) for name in ("running", "empty", "with-data"))
    running.seen(), empty.seen("removed")
    held = [with_data.seen("removed").session_id]

    def hold(**_):
        return held

    sessions_expiring.connect(hold)
    try:
        assert discovery.expire_sessions() == 0
        with time_machine.travel(timezone.now() + timedelta(days=8)):
            assert discovery.expire_sessions() == 1
            assert set(Session.objects.values_list("name", flat=True)) == {"running", "with-data", "builder"}
            held.clear()
            assert discovery.expire_sessions() == 1
    finally:
        sessions_expiring.disconnect(hold)
