"""A clock that tests move, and nodes that answer Core's `read` call with what a test tells them to."""

import threading
import time
import uuid
from datetime import UTC, datetime

import msgspec
import pytest
import time_machine
from django.utils import timezone

from core import live, sessions
from core.models import Node
from telemetry import sampler
from telemetry.link import calls
from telemetry.node import protocol
from telemetry.node.peer import pack, unpack
from tests.telemetry import strict

T0 = 1_800_000_000
MIB = 2**20


class Fleet:
    """Stands where a node's connection does: it takes Core's calls from Redis, and answers there."""

    def __init__(self, node, clock):
        self.node, self.clock = node, clock
        self.results, self.reads, self.silent, self.nodes = {}, [], set(), []
        self.subscription = live.redis().pubsub()
        self.thread = None
        self.connect(node)

    def connect(self, node):
        self.nodes.append(node)
        self.subscription.subscribe(**{calls.channel_of(node): self._answer})
        self.thread = self.thread or self.subscription.run_in_thread(sleep_time=0.02, daemon=True)
        while live.redis().pubsub_numsub(calls.channel_of(node))[0][1] == 0:
            threading.Event().wait(0.005)
        self.beat()

    def close(self):
        self.thread.stop()
        self.thread.join()

    def beat(self):
        Node.objects.filter(id__in=[node.id for node in self.nodes]).update(
            channel="test", last_seen_at=timezone.now()
        )

    def at(self, seconds):
        """Moves the clock to this long after T0."""
        self.clock.move_to(datetime.fromtimestamp(T0 + seconds, UTC))
        self.beat()

    def allocate(self, session, state="running", provider_type="docker", node=None):
        return sessions.register_allocation(
            session, provider_type=provider_type, native_id=uuid.uuid4().hex, state=state, node=node
        )

    def report(self, compute, *, started=0, age=0, **figures):
        """From now on its node gives this reading, taken `age` seconds ago."""
        self.results[compute.native_id] = protocol.Reading(
            observed_at_ns=time.time_ns() - round(age * 10**9),
            started_at_ns=T0 * 10**9 + round(started * 10**9),
            **{"cpu_seconds": 0.0, "capacity_cores": 2.0, "memory_bytes": 100 * MIB} | figures,
        )

    def sample(self, seconds, compute=None, **figures):
        self.at(seconds)
        if compute:
            self.report(compute, **figures)
        assert sampler.sweep()

    def _answer(self, message):
        request = msgspec.msgpack.decode(message["data"], type=calls.Request)
        if request.method != "read" or message["channel"].decode() in map(calls.channel_of, self.silent):
            return
        read = unpack(request.body, protocol.Read)
        self.reads.append(read)
        results = [self.results.get(target.native_id, "runtime_not_running") for target in read.targets]
        reply = calls.Reply(request.index, None, pack(results))
        live.redis().rpush(request.reply_to, msgspec.msgpack.encode(reply))


@pytest.fixture
def clock():
    with time_machine.travel(datetime.fromtimestamp(T0, UTC), tick=False) as traveller:
        yield traveller


@pytest.fixture
def fleet(clock, node):
    connected = Fleet(node, clock)
    yield connected
    connected.close()


def path_of(session, route):
    return f"/core/v1/projects/{session.project_id}/sessions/{session.id}/{route}"


def observation_of(operator, session):
    return strict.observation(operator.get(path_of(session, "runtime-observation")))


def history_of(operator, session, start=0, end=None, max_points=120):
    end = int(time.time()) + 1 if end is None else T0 + end
    query = {"start": T0 + start, "end": end, "max_points": max_points}
    return strict.history(operator.get(path_of(session, "runtime-history"), query), max_points)
