"""Keeps a record of each container current, from Docker's events.

Events say what happened and in which order, even to a container that is gone by the time we ask.
Inspections fill in the rest, and are the truth after a time in which events may have been missed.
"""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import docker
import docker.errors

from core import sightings
from core.sightings import Mode
from telemetry.node import host
from telemetry.node.docker import engine, ledger
from telemetry.node.docker.container import Container, own_labels, read_labels, started_at_ns
from telemetry.node.docker.gauge import Gauge, infer_peak

logger = logging.getLogger(__name__)

ACTIONS = "create start die oom kill stop pause unpause rename update destroy"
FILTERS = {"type": "container", "event": ACTIONS.split()}
RETRY_SECONDS = 2
PING_SECONDS = 20
SAVE_SECONDS = 1
INSPECTIONS_AT_ONCE = 4
# A node's first start also finds what died this recently. A machine may hold thousands that are older.
RECENT_SECONDS = 24 * 3600
Event = dict[str, Any]


class Watcher:
    def __init__(self, state_dir: Path, mode: Mode) -> None:
        self._path, self._mode = state_dir / "containers.json", mode
        self._ledger = ledger.load(self._path)
        self.containers = self._ledger.containers
        self.gauges: dict[str, Gauge] = {}
        self.client: docker.APIClient | None = None
        self.host_cores: float | None = None
        # Set while Docker answers and `containers` is complete.
        self.listed = asyncio.Event()
        # Set once the first attempt to reach Docker has ended, either way.
        self.tried = asyncio.Event()
        self.problem: engine.DockerProblem | None = None
        # Called when Docker comes or goes.
        self.on_engine: list[Callable[[], None]] = []

        self._subscribers: list[Callable[[Container], None]] = []
        self._threads = ThreadPoolExecutor(engine.POOL_SIZE, "docker")
        # Each container's events are taken in order, and one that hangs holds up no other.
        self._lanes: dict[str, tuple[deque[Event], asyncio.Task[None]]] = {}
        self._newest_ns = self._ledger.cursor_ns
        self._own_id = own_container_id()
        self._saving: asyncio.TimerHandle | None = None
        for container in self.containers.values():
            container.eligible = self._eligible(container)

    @property
    def ever_listed(self) -> bool:
        return self._newest_ns is not None

    @property
    def present(self) -> list[str]:
        """The ids of all that exist, or that Core has yet to hear the end of."""
        return list(self.containers.keys() | self._lanes.keys())

    def subscribe(self, callback: Callable[[Container], None]) -> Callable[[], None]:
        """Calls it after each change to a container. Returns a function that ends the subscription."""
        self._subscribers.append(callback)
        return partial(self._subscribers.remove, callback)

    def adopt(self, id: str) -> None:
        """Offers it for discovery in any mode."""
        container = self.containers.setdefault(id, Container(id=id))
        container.adopted = True
        self.changed(container)

    async def refresh(self, id: str) -> Container | None:
        """The container with this full id, as Docker has it now."""
        self._enqueue({"Action": "refresh", "Actor": {"ID": id}})
        await self.settle(id, timeout=engine.TIMEOUT_SECONDS)
        container = self.containers.get(id)
        return container if container and container.state != "removed" else None

    async def settle(self, *ids: str, timeout: float | None = None) -> None:
        """Waits until the events received so far are taken: these containers', or else all."""
        if tasks := [self._lanes[id][1] for id in ids or self._lanes if id in self._lanes]:
            await asyncio.wait(tasks, timeout=timeout)

    def changed(self, container: Container) -> None:
        container.eligible = self._eligible(container)
        if container.state == "stopped" and not container.eligible:
            container.dormant = True
        if not container.alive:
            self._retire_gauge(container)
        for callback in list(self._subscribers):
            try:
                callback(container)
            except Exception:
                logger.exception("A subscriber failed on container %s.", container.name)
        self.save_soon()

    def forget(self, container: Container) -> None:
        self.containers.pop(container.id, None)
        self.save_soon()

    def save_soon(self) -> None:
        self._saving = self._saving or asyncio.get_running_loop().call_later(SAVE_SECONDS, self._save)

    async def ask(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs a blocking call of the Docker client."""
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, partial(function, *args, **kwargs)
        )

    async def run(self) -> None:
        try:
            while True:
                try:
                    self.client = await self.ask(engine.connect)
                    await self._watch(self.client)
                except engine.DockerProblem as problem:
                    self._set_problem(problem)
                except engine.ERRORS as error:
                    self._set_problem(engine.problem(error))
                finally:
                    self.listed.clear()
                    if client := self.client:
                        self.client = None
                        client.close()
                await asyncio.sleep(RETRY_SECONDS if self.problem else 0.2)
        finally:
            for id in list(self.gauges):
                self._retire_gauge(self.containers[id])
            self._save()

    def _set_problem(self, problem: engine.DockerProblem | None) -> None:
        if str(problem) != str(self.problem):
            logger.warning("%s", problem or "Docker answers, so containers are watched.")
        elif problem:
            return
        self.problem = problem
        self.tried.set()
        for callback in self.on_engine:
            callback()

    async def _watch(self, client: docker.APIClient) -> None:
        """Returns when the stream of events ends."""
        info = await self.ask(client.info)
        self.host_cores = float(info.get("NCPU") or 0) or None
        now = engine.nanoseconds(info["SystemTime"]) or 0
        events = partial(client.events, filters=FILTERS, decode=True)
        stream = await self.ask(events, since=engine.timestamp(now))
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

        def deliver(event: Event | None) -> None:
            # The loop may have closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(queue.put_nowait, event)

        engine.follow(stream, deliver)
        try:
            if self._newest_ns is not None and self._newest_ns < now:
                # Docker remembers its last few hundred events.
                span = {"since": engine.timestamp(self._newest_ns), "until": engine.timestamp(now)}
                for missed in await self.ask(lambda: list(events(**span))):
                    self._enqueue(missed | {"replayed": True})
            await self.settle(timeout=engine.TIMEOUT_SECONDS)
            await self._list(client)
            self._newest_ns = now
            self.save_soon()
            self.listed.set()
            self._set_problem(None)
            while event := await self._next(client, queue):
                self._newest_ns = event["timeNano"]
                self._enqueue(event)
        finally:
            with suppress(*engine.ERRORS, AttributeError):
                stream.close()

    async def _next(self, client: docker.APIClient, queue: asyncio.Queue[Event | None]) -> Event | None:
        """An engine that hangs is as silent as one with nothing to say, so silence is checked."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):
                    return await queue.get()
            await self.ask(client.ping)

    async def _list(self, client: docker.APIClient) -> None:
        listed = {row["Id"] for row in await self.ask(client.containers, all=True, quiet=True)}
        waiting = iter(listed | self.containers.keys())

        async def inspect_some() -> None:
            for id in waiting:
                await self.refresh(id)
                if id in self._lanes:
                    # One container may hang. If the whole engine does, this raises.
                    await self.ask(client.ping)

        await asyncio.gather(*(inspect_some() for _ in range(INSPECTIONS_AT_ONCE)))

    def _enqueue(self, event: Event) -> None:
        id = event["Actor"]["ID"]
        if id not in self._lanes:
            self._lanes[id] = (deque(), asyncio.create_task(self._drain(id)))
        self._lanes[id][0].append(event)

    async def _drain(self, id: str) -> None:
        events = self._lanes[id][0]
        while events:
            try:
                await self._take(id, events.popleft())
            except Exception:
                logger.exception("Could not follow container %s.", id[:12])
        del self._lanes[id]

    async def _take(self, id: str, event: Event) -> None:
        action, attributes = event["Action"], event["Actor"].get("Attributes") or {}
        container = self.containers.get(id)
        # A record that `adopt` made has no name yet.
        new = container is None or not container.name
        if container and event.get("replayed") and event["timeNano"] <= container.last_event_ns:
            return
        if container and action in ("oom", "kill", "die"):
            self._last_look(container, action)
        found, gone = None, False
        if new or action in ("start", "die", "rename", "update", "refresh"):
            found, gone = await self._inspect("inspect_container", id)
        if new:
            if not found and action in ("refresh", "destroy", "stop"):
                if container and gone:
                    self.forget(container)
                return
            labels = await self._labels(found, attributes)
            container = self.containers.setdefault(id, Container(id=id))
            container.name, container.labels = attributes.get("name", ""), labels
        assert container
        if found:
            container.configure(found)
        if action == "refresh":
            self._catch_up(container, found, gone=gone)
        else:
            self._apply(container, event, found)
        self._fit_gauge(container)
        self.changed(container)

    def _catch_up(self, container: Container, found: dict[str, Any] | None, *, gone: bool) -> None:
        if gone:
            container.vanish()
        elif found:
            if started_at_ns(found) != container.started_at_ns:
                self._retire_gauge(container)
            container.take_state(found)
            if container.state == "stopped" and not self.ever_listed:
                container.dormant |= (container.evidence.finished_at or 0) < time.time() - RECENT_SECONDS

    def _apply(self, container: Container, event: Event, found: dict[str, Any] | None) -> None:
        action, at_ns = event["Action"], event["timeNano"]
        container.last_event_ns = at_ns
        inspected_ns = started_at_ns(found) if found else None
        # The inspection may be of a run that began after this event.
        this_run_ns = inspected_ns if inspected_ns and inspected_ns <= at_ns else None
        # An inspection may have taken the record past this event, to a later run.
        current = at_ns >= (container.started_at_ns or 0)
        if action == "start":
            if current and (this_run_ns or at_ns) != container.started_at_ns:
                self._retire_gauge(container)
                container.begin_run(this_run_ns or at_ns)
        elif current or action == "destroy":
            if container.started_at_ns is None and action not in ("create", "rename", "update", "destroy"):
                container.begin_run(this_run_ns or at_ns)
            container.take_event(action, event["Actor"].get("Attributes") or {}, at_ns / 1e9)
            if action == "oom" and container.id not in self.gauges:
                infer_peak(container.evidence)
        if found:
            container.take_run(found)

    def _last_look(self, container: Container, action: str) -> None:
        """Reads the counters before anything is awaited: the cgroup is about to go."""
        if gauge := self.gauges.get(container.id):
            if action == "oom":
                gauge.ran_out_of_memory(container.evidence)
                gauge.record(container.evidence)
            else:
                gauge.poll(throttling=True)

    def _fit_gauge(self, container: Container) -> None:
        if container.alive and container.id not in self.gauges:
            self.gauges[container.id] = gauge = Gauge(container)
            gauge.poll(throttling=True)

    def _retire_gauge(self, container: Container) -> None:
        if gauge := self.gauges.pop(container.id, None):
            gauge.record(container.evidence)
            gauge.close()

    async def _inspect(self, method: str, id: str) -> tuple[dict[str, Any] | None, bool]:
        """What Docker has of it, and whether there is no such thing. It waits while Docker is away."""
        while True:
            try:
                if self.client:
                    return await self.ask(getattr(self.client, method), id), False
            except docker.errors.DockerException as error:
                return None, isinstance(error, docker.errors.NotFound)
            except OSError:
                pass
            await asyncio.sleep(RETRY_SECONDS)

    async def _labels(self, found: dict[str, Any] | None, attributes: dict[str, str]) -> dict[str, str]:
        """An event carries its container's labels among its attributes."""
        labels = found["Config"].get("Labels") or {} if found else attributes
        if not read_labels(labels):
            return {}
        image, _ = await self._inspect(
            "inspect_image", found["Image"] if found else attributes.get("image", "")
        )
        return own_labels(labels, image and ((image.get("Config") or {}).get("Labels") or {}))

    def _eligible(self, container: Container) -> bool:
        if container.dormant or container.id == self._own_id or not container.name:
            return False
        return container.adopted or sightings.in_scope(self._mode, container.labels)

    def _save(self) -> None:
        if self._saving:
            self._saving.cancel()
        self._saving = None
        if not self._lanes:
            self._ledger.cursor_ns = self._newest_ns
        ledger.save(self._path, self._ledger)


def own_container_id() -> str | None:
    """The container that this node runs in, whose output would feed itself. Docker mounts its hostname."""
    with suppress(OSError):
        mounts = (host.PROC_SELF / "mountinfo").read_text(errors="replace")
        if found := re.search(r"/([0-9a-f]{64})/hostname /etc/hostname ", mounts):
            return found[1]
    return None
