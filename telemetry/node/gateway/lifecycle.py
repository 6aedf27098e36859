"""Stops an app's idle instances, wakes one for a request, and makes one when there is none."""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import docker
import docker.errors
import msgspec

from core import sightings
from telemetry.node.docker import engine
from telemetry.node.docker.watcher import Watcher
from telemetry.node.gateway.exchange import Exchange, Refusal
from telemetry.node.gateway.feed import Feed
from telemetry.node.gateway.instances import TEMPLATE_LABEL, Instances
from telemetry.node.gateway.pool import NotSent, Pool
from telemetry.node.gateway.reports import Load
from telemetry.node.gateway.table import Route, Target, Template

logger = logging.getLogger(__name__)

# From its start until an instance must accept connections.
READY_SECONDS = 60
PROBE_SECONDS = 0.02
# From SIGTERM to SIGKILL, for an instance that we made. It has no request in progress by then.
STOP_SECONDS = 3

WriteLine = Callable[[str, dict[str, Any]], None]


@dataclass(frozen=True)
class Started:
    target: Target
    # The state that it was woken from, or nothing if it was made.
    woken_from: str = ""
    cause: str = ""

    def tell(self, exchange: Exchange, took_ms: float) -> None:
        exchange.instance = self.target
        if self.woken_from:
            exchange.note("sbx.instance.woken", {"sbx.wake_ms": took_ms, "sbx.wake_from": self.woken_from})
            wake = {"from": self.woken_from, "ms": took_ms}
            exchange.fields = {"wake": wake, "attributes": {"stopped_by": self.cause}}
        else:
            exchange.note("sbx.instance.made", {"sbx.make_ms": took_ms})
            exchange.fields = {"attributes": {"instance_made_ms": took_ms}}


class Lifecycles:
    def __init__(
        self, watcher: Watcher, feed: Feed, instances: Instances, pool: Pool, load: Load, write: WriteLine
    ) -> None:
        self._watcher, self._feed, self._instances = watcher, feed, instances
        self._pool, self._load, self._write = pool, load, write
        # By app. Requests that arrive meanwhile all wait for the one start.
        self.starting: dict[str, asyncio.Task[Refusal | None]] = {}
        # By container.
        self._stops: dict[str, asyncio.Task[None]] = {}
        self._stopped_run: dict[str, int | None] = {}
        self._running_since: dict[tuple[str, int | None], float] = {}

    def can_start(self, route: Route) -> bool:
        if route.lifecycle is None or self._watcher.client is None:
            return False
        return bool(self._sleepers(route) or (route.lifecycle.template and route.may_make))

    def _sleepers(self, route: Route) -> list[Target]:
        """The quickest to wake comes first."""
        asleep = [
            target for target in self._instances.all(route) if target.managed and target.state != "running"
        ]
        return sorted(
            asleep, key=lambda target: (target.state != "paused", target.container_id in self._stops)
        )

    async def wait_for_instance(self, route: Route, exchange: Exchange) -> None:
        """Only the request that begins a start has it in its line and its span, even if its caller leaves."""
        if route.app_id not in self.starting:
            exchange.start = self.starting[route.app_id] = asyncio.create_task(self._start(route, exchange))
        if refusal := await asyncio.shield(self.starting[route.app_id]):
            raise Refusal(refusal.status, refusal.message)

    async def look_again(self, route: Route) -> None:
        """Docker's event for a container that has just ended may still be on its way."""
        managed = [target for target in self._instances.running(route) if target.managed]
        await asyncio.gather(*(self._watcher.refresh(target.container_id) for target in managed))

    async def _start(self, route: Route, exchange: Exchange) -> Refusal | None:
        began, started = monotonic(), None
        try:
            started = await self._wake(route) or await self._make(route)
            await self._wait_until_ready(started.target.container_id)
        except engine.ERRORS as error:
            # Docker's words are for the operator, not for whoever sent the request.
            self._platform_line(
                route, "instance.start_failed", message=str(getattr(error, "explanation", error))
            )
            return Refusal(502, "No instance could be started.")
        except Refusal as refusal:
            return refusal
        finally:
            del self.starting[route.app_id]
            if started:
                started.tell(exchange, round((monotonic() - began) * 1000, 1))
        return None

    @property
    def _docker(self) -> docker.APIClient:
        if self._watcher.client is None:
            raise docker.errors.DockerException("Docker does not answer.")
        return self._watcher.client

    async def _wake(self, route: Route) -> Started | None:
        assert route.lifecycle
        template = route.lifecycle.template
        for target in self._sleepers(route):
            id = target.container_id
            if stop := self._stops.get(id):
                await asyncio.wait([stop])
            if (container := await self._watcher.refresh(id)) is None:
                continue
            if template and container.labels.get(TEMPLATE_LABEL) not in (None, _stamp(route, template)):
                # We made it from a template that has since changed.
                await self._watcher.ask(self._docker.remove_container, id, force=True)
                await self._watcher.refresh(id)
                continue
            state = container.state
            if state == "paused":
                await self._watcher.ask(self._docker.unpause, id)
                return Started(target, "paused", "pause")
            idle = self._stopped_run.pop(id, 0) == container.started_at_ns
            cause = "idle" if idle else "oom" if container.evidence.oom_killed else "exit"
            await self._watcher.ask(self._docker.start, id)
            return Started(target, "" if state == "created" else "stopped", cause)
        return None

    async def _make(self, route: Route) -> Started:
        if not (route.lifecycle and (template := route.lifecycle.template)):
            raise Refusal(502, "The app has no instance to wake.")
        name = f"{route.app}-{secrets.token_hex(4)}"
        id = await self._watcher.ask(_create, self._docker, route, template, name)
        self._watcher.adopt(id)
        await self._watcher.ask(self._docker.start, id)
        self._platform_line(route, "instance.made", instance=name, version=template.image)
        return Started(
            Target(name=name, address="", state="running", version=template.image, container_id=id)
        )

    async def _wait_until_ready(self, id: str) -> None:
        deadline = monotonic() + READY_SECONDS
        container = await self._watcher.refresh(id)
        while container and container.alive:
            try:
                connection = await self._pool.reach(container.address)
            except NotSent:
                connection = None
            # Docker accepts on a published port before anything listens behind it, and then hangs up.
            await asyncio.sleep(PROBE_SECONDS)
            if connection and not connection.closed:
                return
            if monotonic() > deadline:
                raise Refusal(504, f"The instance did not listen on its port in {READY_SECONDS} seconds.")
        raise Refusal(502, "The instance ended before it listened on its port.")

    async def stop_idle(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(0.5)
                for route, target in self._idle():
                    self._instances.stopping.add(target.container_id)
                    self._instances.changed()
                    self._stops[target.container_id] = tasks.create_task(self._stop(route, target))

    def _idle(self) -> list[tuple[Route, Target]]:
        now, idle, running_since = monotonic(), [], {}
        for route in self._feed.by_app.values():
            if not (route.lifecycle and route.lifecycle.idle_seconds):
                continue
            busy = self._load.in_flight[route.app_id] or route.app_id in self.starting
            for target in self._instances.running(route):
                if target.managed and (container := self._watcher.containers.get(target.container_id)):
                    run = (container.id, container.started_at_ns)
                    since = running_since[run] = now if busy else self._running_since.get(run, now)
                    if (
                        now - max(since, self._load.ended_at.get(route.app_id, 0))
                        >= route.lifecycle.idle_seconds
                    ):
                        idle.append((route, target))
        self._running_since = running_since
        return idle

    async def _stop(self, route: Route, target: Target) -> None:
        id = target.container_id
        self._platform_line(route, "instance.idle", instance=target.name, version=target.version)
        try:
            await self._watcher.ask(self._docker.stop, id)
            if container := await self._watcher.refresh(id):
                self._stopped_run[id] = container.started_at_ns
        except engine.ERRORS as error:
            logger.warning("The idle instance %s could not be stopped: %s", target.name, error)
        finally:
            del self._stops[id]
            self._instances.stopping.discard(id)
            self._instances.changed()

    def _platform_line(self, route: Route, event: str, **fields: str) -> None:
        given = {name: value for name, value in fields.items() if value}
        self._write(route.app_id, {"ts": datetime.now(UTC), "kind": "platform", "event": event, **given})


def _stamp(route: Route, template: Template) -> str:
    digest = hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()
    return f"{route.app_id}:{digest[:16]}"


def _create(client: docker.APIClient, route: Route, template: Template, name: str) -> str:
    """With no mounts and no privileges. It shares the host's network only where Docker has no other."""
    bridged = any(network["Name"] == "bridge" for network in client.networks(names=["bridge"]))
    host_config = client.create_host_config(
        network_mode="bridge" if bridged else "host",
        port_bindings={template.port: ("127.0.0.1",)} if bridged else None,
        security_opt=["no-new-privileges"],
    )
    labels = {
        sightings.PROJECT: route.project,
        sightings.APP: route.app,
        sightings.VERSION: template.image,
        sightings.PORT: str(template.port),
        sightings.MANAGED: "true",
        TEMPLATE_LABEL: _stamp(route, template),
    }
    try:
        client.inspect_image(template.image)
    except docker.errors.ImageNotFound:
        client.pull(template.image)
    created = client.create_container(
        template.image,
        template.command or None,
        name=name,
        environment=template.env,
        labels=labels,
        ports=[template.port] if bridged else None,
        stop_timeout=STOP_SECONDS,
        host_config=host_config,
    )
    return str(created["Id"])
