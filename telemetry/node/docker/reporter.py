"""Tells Core of containers as they change, and keeps what it answers."""

import asyncio
import logging
import re
import time

from core.sightings import ENDED, Verdict
from telemetry.node import waiting
from telemetry.node.docker.container import Container
from telemetry.node.docker.watcher import Watcher
from telemetry.node.link import Link
from telemetry.node.peer import Refused, TimedOut
from telemetry.node.protocol import Report

logger = logging.getLogger(__name__)

# A full report mends whatever a lost `recheck` left wrong.
FULL_REPORT_SECONDS = 60
RETRY_SECONDS = 2
REFUSED_RETRY_SECONDS = 10
CONTAINERS_PER_REPORT = 100
# Docker's `stop` and `oom` events can trail `die`, and they are what tells one cause from another.
END_SETTLES_SECONDS = 0.5
CATCH_UP_SECONDS = 1
# While Core is away, only this many removed containers are remembered for it.
MAX_REMOVED = 10_000


class Reporter:
    def __init__(self, watcher: Watcher, link: Link) -> None:
        self._watcher, self._link = watcher, link
        # For each container with news, the time from which it may be sent.
        self._due: dict[str, float] = {}
        self._removed: dict[str, Container] = {}
        self._full_at = 0.0
        self._wake = asyncio.Event()
        self._announcing = False
        # Reports of one container must reach Core in the order in which they were made.
        self._sending = asyncio.Lock()
        watcher.subscribe(self._changed)
        watcher.on_engine.append(self._report_all)
        link.on_connect(self._report)

    def recheck(self, name: str) -> None:
        """Core's view of this container changed."""
        if container := find(self._watcher.containers, name):
            self._due.setdefault(container.id, 0)
            self._wake.set()

    async def report_holders(self, name: str) -> None:
        """Returns once Core knows the present state of each container that has this name, or just had it."""
        await self._watcher.settle(timeout=CATCH_UP_SECONDS)
        await self._send([each for each in self._watcher.containers.values() if each.name == name])

    def _report_all(self) -> None:
        self._due = dict.fromkeys(self._watcher.containers, 0.0) | self._due
        self._full_at = 0
        self._wake.set()

    def _changed(self, container: Container) -> None:
        if self._announcing:
            return
        if container.state in ENDED:
            self._due[container.id] = time.monotonic() + END_SETTLES_SECONDS
        else:
            self._due.setdefault(container.id, 0)
        if container.state == "removed":
            self._removed[container.id] = container
            if len(self._removed) > MAX_REMOVED:
                self._forget(next(iter(self._removed.values())))
        self._wake.set()

    def _forget(self, container: Container) -> None:
        self._removed.pop(container.id, None)
        self._due.pop(container.id, None)
        self._watcher.forget(container)

    async def _report(self) -> None:
        await self._watcher.tried.wait()
        self._report_all()
        while True:
            self._wake.clear()
            try:
                await self._send_due()
            except (Refused, TimedOut) as error:
                logger.warning("Core did not take a report of containers: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
                self._report_all()
            next_at = min([self._full_at, *self._due.values()])
            await waiting.until(self._wake, at_most=next_at - time.monotonic())

    async def _send_due(self) -> None:
        containers, now = self._watcher.containers, time.monotonic()
        full = now >= self._full_at
        if full:
            self._full_at = now + FULL_REPORT_SECONDS
            # A machine may hold thousands that stopped long ago.
            of_interest = (id for id, container in containers.items() if container.alive or container.verdict)
            self._due = dict.fromkeys(of_interest, 0.0) | self._due
        ids = [id for id, due in self._due.items() if due <= now]
        for start in range(0, len(ids), CONTAINERS_PER_REPORT):
            # A container may have ended while the previous part was on its way.
            part = [id for id in ids[start : start + CONTAINERS_PER_REPORT] if self._due.get(id, 0) <= now]
            for id in part:
                self._due.pop(id, None)
            await self._send_what_is_taken([containers[id] for id in part if id in containers])
        if full and self._watcher.listed.is_set():
            await self._link.call(
                "discover", Report(provider_type="docker", sightings=[], present=self._watcher.present)
            )

    async def _send_what_is_taken(self, containers: list[Container]) -> None:
        """One container that Core cannot store must not hold up the others."""
        try:
            await self._send(containers)
        except Refused as error:
            for container in containers:
                if len(containers) > 1:
                    await self._send_what_is_taken([container])
                else:
                    logger.warning("Core did not take the report of %s: %s", container.name, error)
                    self._due[container.id] = time.monotonic() + REFUSED_RETRY_SECONDS

    async def _send(self, containers: list[Container]) -> None:
        async with self._sending:
            seen = [container.sightings() for container in containers]
            report = Report(
                provider_type="docker", sightings=[sighting for each in seen for sighting in each]
            )
            verdicts = await self._link.call("discover", report, list[Verdict | None])
        position = -1
        for container, (*ends, present) in zip(containers, seen, strict=True):
            position += len(ends) + 1
            if ends:
                sent = [end.evidence for end in ends]
                container.unsent_ends = [end for end in container.unsent_ends if end not in sent]
                self._watcher.save_soon()
            verdict = verdicts[position]
            judged = present.state != "created" or verdict is not None
            if (judged, verdict) != (container.judged, container.verdict):
                container.judged, container.verdict = judged, verdict
                self._announcing = True
                self._watcher.changed(container)
                self._announcing = False
            if present.state == "removed" and container.id not in self._due:
                self._forget(container)


def find(containers: dict[str, Container], name: str) -> Container | None:
    """By full id, name or short id, in that order, as Docker does."""
    if name in containers or re.fullmatch("[0-9a-f]{64}", name):
        return containers.get(name)
    present = [container for container in containers.values() if container.state != "removed"]
    named = next((container for container in present if container.name == name.removeprefix("/")), None)
    if named or len(name) < 12:
        return named
    return next((container for container in present if container.id.startswith(name)), None)
