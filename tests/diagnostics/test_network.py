import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest
import time_machine
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from core import outbound
from diagnostics import tasks
from diagnostics.models import Monitor
from diagnostics.network import probes, suspend
from diagnostics.network.state import SUBCATEGORIES, Observation, State
from tests.conftest import key_client
from tests.diagnostics.reports import health
from tests.support.needs import free_port
from tests.support.receiver import Receiver


def observe(client, provider, outcome, subcategory=None, host=None):
    seen = {"provider": provider, "host": host or f"{provider}.test", "outcome": outcome}
    answer = client.post("/api/network/observations", seen | {"subcategory": subcategory})
    assert answer.json() == health(client)
    return answer.json()


def gist(snapshot):
    return [value for name, value in snapshot.items() if name not in ("since", "seq")]


def probe_round():
    Monitor.objects.update(probed_at=None)
    for project_id in probes.unwell_projects():
        probes.probe_project(project_id)


@pytest.fixture
def provider(settings):
    settings.OUTBOUND_ALLOW = ["127.0.0.0/8"]
    with Receiver() as server:
        yield server


def test_it_starts_unknown_and_belongs_to_one_project(member, outsider):
    observe(outsider, "a", "ok")
    assert (gist(health(member)), health(member)["seq"]) == (["unknown", "init"], 0)


def test_since_follows_the_status_and_seq_every_change(member):
    online = observe(member, "a", "ok")
    assert (gist(online), online["seq"]) == (["online", "request_ok"], 1)
    assert observe(member, "a", "ok") == online
    failed = observe(member, "a", "failed", "tls")
    stalled = observe(member, "b", "stalled")
    assert gist(failed) == ["degraded", "request_failed", "provider", ["a"], "tls"]
    assert gist(stalled) == ["degraded", "stream_stall", "provider", ["a", "b"], "stream_interrupted"]
    assert online["since"] < failed["since"] == stalled["since"]
    assert (failed["seq"], stalled["seq"]) == (2, 3)
    assert gist(observe(member, "b", "ok")) == gist(failed)
    assert gist(observe(member, "a", "ok")) == gist(online)


def test_with_no_news_the_state_stays_as_it_was(member):
    with time_machine.travel(datetime(2026, 10, 25, tzinfo=UTC), tick=False) as clock:
        observe(member, "a", "failed", "dns")
        clock.shift(86400)
        assert health(member) == {
            "status": "degraded",
            "reason": "request_failed",
            "since": "2026-10-25T00:00:00.000Z",
            "seq": 1,
            "scope": "provider",
            "affectedProviders": ["a"],
            "subcategory": "dns",
        }


@pytest.mark.parametrize(
    "kind", ["dns", "tls", "tcp_reset", "refused", "unreachable", "timeout", "stream_interrupted"]
)
def test_each_subcategory_is_taken(member, kind):
    assert observe(member, "a", "failed", kind)["subcategory"] == kind


def test_a_second_hosts_dns_failure_is_an_outage(member):
    assert observe(member, "a", "failed", "dns")["status"] == "degraded"
    assert observe(member, "b", "failed", "dns", host="A.test.:443")["status"] == "degraded"
    offline = observe(member, "a", "failed", "dns", host="other.test")
    assert gist(offline) == ["offline", "multi_host_dns", "global", "dns"]
    assert observe(member, "c", "failed", "timeout") == offline
    assert gist(observe(member, "c", "ok")) == ["online", "request_ok"]


def test_old_or_contradicted_failures_make_no_outage(member):
    observe(member, "a", "failed", "dns")
    observe(member, "c", "ok")
    assert observe(member, "b", "failed", "dns")["status"] == "degraded"
    with time_machine.travel(timezone.now() + timedelta(minutes=6)):
        assert observe(member, "d", "failed", "dns")["affectedProviders"] == ["d"]


@pytest.mark.parametrize(
    "change", [{"outcome": "fine"}, {"subcategory": "http"}, {"host": ""}, {"provider": None}]
)
def test_a_bad_observation_is_refused(member, change):
    answer = member.post(
        "/api/network/observations", {"provider": "a", "host": "h", "outcome": "ok"} | change
    )
    assert (answer.status_code, [answer.json()["param"]], health(member)["seq"]) == (400, list(change), 0)


def test_a_key_that_only_writes_learns_nothing(project, member):
    seen = {"provider": "a", "host": "h", "outcome": "ok"}
    assert key_client(project, ["write"]).post("/api/network/observations", seen).status_code == 204
    assert health(member)["status"] == "online"


def test_our_own_calls_count_and_an_http_error_is_no_failure(member, project, provider):
    with suppress(outbound.NetworkFailure):
        outbound.request("GET", f"http://127.0.0.1:{free_port()}", project=project)
    assert gist(health(member)) == ["degraded", "request_failed", "provider", ["127.0.0.1"], "refused"]
    provider.answer = lambda call: 503
    outbound.request("GET", provider.url, project=project)
    assert gist(health(member)) == ["online", "request_ok"]


def test_providers_are_probed_only_while_things_are_not_well(member, provider):
    observe(member, "a", "failed", "timeout")
    assert probes.unwell_projects() == []
    assert member.put("/api/network/providers/a", {"url": f"{provider.url}/a"}).status_code == 201
    provider.answer = lambda call: 401
    probe_round()
    assert gist(health(member)) == ["online", "probe_ok"]
    provider.calls.clear()
    probe_round()
    assert provider.calls == []

    member.put("/api/network/providers/b", {"url": f"http://127.0.0.1:{free_port()}"})
    observe(member, "a", "stalled")
    probe_round()
    assert gist(health(member)) == ["degraded", "probe_failed", "provider", ["b"], "refused"]
    provider.answer = lambda call: None
    probe_round()
    assert gist(health(member))[:3] == ["offline", "probe_failed", "global"]
    provider.answer = lambda call: 200
    assert member.delete("/api/network/providers/b").status_code == 204
    probe_round()
    assert gist(health(member)) == ["online", "probe_ok"]
    assert member.get("/api/network/providers").json() == {
        "providers": [{"provider": "a", "url": f"{provider.url}/a"}]
    }


def test_a_private_provider_is_refused_with_the_way_to_allow_it(member, project, provider, settings):
    settings.OUTBOUND_ALLOW = []
    answer = member.put("/api/network/providers/a", {"url": provider.url})
    assert answer.status_code == 400 and "SANDSCOPE_OUTBOUND_ALLOW" in answer.json()["message"]
    assert (
        key_client(project, ["write"]).put("/api/network/providers/a", {"url": provider.url}).status_code
        == 403
    )
    assert provider.calls == [] and not project.probe_targets.exists()


def test_it_can_be_switched_off(member, provider, settings):
    settings.NETWORK_MONITOR = False
    member.put("/api/network/providers/a", {"url": provider.url})
    probe_round()
    assert gist(observe(member, "a", "failed", "dns")) == ["unknown", "init"]
    assert provider.calls == []


def test_a_start_and_a_suspension_return_it_to_unknown(member):
    observe(member, "a", "ok")
    seen = []

    def forget(reason, before):
        tasks.forget_network(reason, before)
        seen.append(gist(health(member)))
        observe(member, "a", "ok")

    class Clock(Event):
        pauses = [2, 3, 3600, 2]

        def wait(self, timeout):
            clock.shift(self.pauses.pop(0))
            if not self.pauses:
                self.set()

    with time_machine.travel(time.time() + 1) as clock:
        suspend.watch(forget, time.time(), Clock())
    assert seen == [["unknown", "init"], ["unknown", "suspend_resume"]]


def test_news_since_waking_is_kept(member):
    woke_at = time.time()
    observe(member, "a", "ok")
    tasks.forget_network("suspend_resume", woke_at)
    assert health(member)["status"] == "online"


KINDS = st.sampled_from([None, *SUBCATEGORIES])
NAMES = st.sampled_from("abc")
OUTCOMES = st.sampled_from(["ok", "failed", "stalled"])
EVIDENCE = st.builds(Observation, provider=NAMES, host=NAMES, outcome=OUTCOMES, subcategory=KINDS)


@given(st.lists(st.tuples(EVIDENCE | st.dictionaries(NAMES, KINDS, min_size=1), st.integers(1, 400))))
def test_every_snapshot_is_well_formed(steps):
    now = timezone.now()
    state = State(since=now)
    for evidence, seconds in steps:
        before, now = state.snapshot(), now + timedelta(seconds=seconds)
        (state.observe if isinstance(evidence, Observation) else state.probed)(evidence, now)
        after = state.snapshot()
        assert after["seq"] == before["seq"] + (gist(after) != gist(before))
        assert (after["since"] == before["since"]) == (after["status"] == before["status"])
        assert (
            after.get("scope")
            == {"online": None, "degraded": "provider", "offline": "global"}[after["status"]]
        )
        assert bool(after.get("affectedProviders")) == (after["status"] == "degraded")
