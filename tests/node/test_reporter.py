import asyncio

from telemetry.node.docker.container import Container
from telemetry.node.docker.reporter import Reporter
from telemetry.node.docker.watcher import Watcher
from telemetry.node.peer import Refused


class ChoosyCore:
    """A link to a Core that cannot store the container named `bad`."""

    def on_connect(self, work):
        self.work = work

    async def call(self, method, report, type):
        if any(sighting.name == "bad" for sighting in report.sightings):
            raise Refused("Internal error.")
        return [None] * len(report.sightings)


async def test_a_container_that_core_refuses_holds_up_no_other(tmp_path):
    watcher, core = Watcher(tmp_path, "all"), ChoosyCore()
    Reporter(watcher, core)
    for name in ("first", "bad", "last"):
        watcher.containers[name] = Container(id=name, name=name, state="running")
    watcher.tried.set()
    reporting = asyncio.create_task(core.work())
    async with asyncio.timeout(30):
        while not watcher.containers["last"].judged:
            await asyncio.sleep(0.01)
    reporting.cancel()
    assert [container.judged for container in watcher.containers.values()] == [True, False, True]
