"""Real edges and machines in a thread, working from tables on disk as they do while Core is down."""

import asyncio
import threading
import uuid

import httpx
import msgspec
import pytest
import uvloop

from telemetry.node.docker.watcher import Watcher
from telemetry.node.gateway import feed
from telemetry.node.gateway.edge import Edge
from telemetry.node.gateway.listener import listen
from telemetry.node.gateway.machine import Machine
from telemetry.node.gateway.table import FORMAT, Hop, Offer, Route, Table, Target
from telemetry.node.link import Link
from tests.gateway.origin import Origin
from tests.support.needs import eventually

HOST = "api.acme.localhost"


class Rig:
    def __init__(self, folder):
        self.folder, self.app_id, self.project_id = folder, str(uuid.uuid4()), str(uuid.uuid4())
        self.settings = {"sample_rate": 0.0, "trust_incoming": False}
        self.lines, self.machines, self.tasks = [], [], []
        self.loop = uvloop.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def _state(self, **route):
        folder = self.folder / uuid.uuid4().hex
        folder.mkdir()
        names = {"app_id": self.app_id, "app": "api", "project_id": self.project_id, "project": "acme"}
        table = Table(FORMAT, "digest", [Route(hosts=[HOST], **names, **self.settings, **route)])
        (folder / "table.json").write_bytes(msgspec.json.encode(table))
        return folder

    def _run(self, proxy, *more):
        listener = listen("127.0.0.1", 0)
        proxy.address = f"127.0.0.1:{listener.getsockname()[1]}"
        proxy.client = httpx.Client(base_url=f"http://{proxy.address}", headers={"Host": HOST}, timeout=60)

        async def serve():
            self.tasks.append(asyncio.current_task())
            async with proxy.serving(listener):
                await asyncio.gather(proxy.tidy(), *more)

        asyncio.run_coroutine_threadsafe(serve(), self.loop)
        return proxy

    def machine(self, *addresses):
        token = uuid.uuid4().hex
        targets = [Target(name=f"at-{address}", address=address, state="running") for address in addresses]
        folder = self._state(tokens=[token], instances=targets)
        machine = Machine(
            Link("", ""), Watcher(folder, "off"), folder, lambda _, line: self.lines.append(line)
        )
        self.machines.append(self._run(machine))
        machine.hop = Hop(f"m{len(self.machines)}", machine.address, token, Offer.RUNNING)
        return machine

    def edge(self, *hops):
        edge = Edge(feed.Feed(Link("", ""), self._state(machines=list(hops))))
        return self._run(edge, edge.handoffs.run())

    def both(self, *addresses, **settings):
        """A client of an edge, in front of one machine."""
        self.settings |= settings
        return self.edge(self.machine(*addresses).hop).client

    def line(self):
        eventually(lambda: self.lines)
        [line] = self.lines
        return line

    def queued_spans(self):
        queues = [queue for machine in self.machines for queue in [*machine.spans.by_project.queues.values()]]
        return [span for queue in queues for _, span in queue.items.copy()]

    def spans(self, count=2):
        """Those that wait for Core, by scope."""
        eventually(lambda: len(self.queued_spans()) >= count)
        spans = self.queued_spans()
        assert len(spans) == count
        return {span.scope.name: span for span in spans}

    def close(self):
        async def stop():
            for task in self.tasks:
                task.cancel()
            await asyncio.gather(*self.tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


@pytest.fixture
def rig(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(feed, "STARTING_SECONDS", 0)
    made = Rig(tmp_path)
    yield made
    made.close()
    assert not [record for record in caplog.get_records("call") if record.name.startswith("telemetry")]


@pytest.fixture
def origin():
    with Origin() as running:
        yield running
