"""microsandbox's microVMs, through its SDK. It has no events, so its catalog is listed every few seconds.

It only lists and gets sandboxes, and reads their info, config, metrics and image. None of that wakes or
renews one.
"""

import asyncio
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from core import sightings
from core.evidence import Evidence
from core.sightings import Sighting, State
from telemetry.node import waiting
from telemetry.node.context import Context
from telemetry.node.docker.container import own_labels, read_labels
from telemetry.node.docker.reporter import FULL_REPORT_SECONDS
from telemetry.node.peaks import Peak
from telemetry.node.peer import LinkError
from telemetry.node.protocol import Reading, Report, Result, Target

logger = logging.getLogger(__name__)

LIST_SECONDS = 3
# The most that the SDK gives in one page.
PAGE_SIZE = 100
# Its runtime samples every second by default, and the last sample stays readable when that stalls.
STALE_SECONDS = 30
# A start is worked out from two figures, so a difference this small is rounding, not a restart.
START_JITTER_MS = 1000
STATES: dict[str, State] = {
    "running": "running",
    "draining": "running",
    "paused": "paused",
    "stopped": "stopped",
    "crashed": "stopped",
}
_EPOCH = datetime.fromtimestamp(0, UTC)

# The SDK's `SandboxInfo`.
type Info = dict[str, Any]


@dataclass(kw_only=True)
class Sandbox:
    native_id: str
    name: str
    labels: dict[str, str]
    state: State = "created"
    started_at_ms: int | None = None
    evidence: Evidence = field(default_factory=Evidence)
    peak: Peak = field(default_factory=Peak)
    # One that had stopped before this node saw it is left alone.
    seen_alive: bool = False

    def take_status(self, info: Info) -> None:
        state = STATES.get(info["status"], "created")
        if state in ("running", "paused"):
            if self.state in ("stopped", "created") and self.seen_alive:
                self._begin_run(None)
            self.seen_alive = True
        elif state == "stopped":
            self.evidence.finished_at = info["updated_at"] and info["updated_at"].timestamp()
            self.evidence.crashed = info["status"] == "crashed"
            self.evidence.peak_memory_bytes = self.peak.overall
        # One that is starting again stays stopped until it runs.
        if state != "created":
            self.state = state

    def take_metrics(self, metrics: Any) -> None:
        started = round(metrics.timestamp_ms) - metrics.uptime_ms
        if self.started_at_ms is None:
            self.started_at_ms, self.evidence.started_at = started, started / 1000
        elif abs(started - self.started_at_ms) > START_JITTER_MS:
            self._begin_run(started)
        self.evidence.memory_limit_bytes = (
            self.evidence.memory_limit_bytes or metrics.memory_limit_bytes or None
        )
        self.peak.note(metrics.memory_bytes or None)

    def _begin_run(self, started_at_ms: int | None) -> None:
        previous = msgspec.structs.replace(self.evidence, previous=None, peak_memory_bytes=self.peak.overall)
        self.started_at_ms, self.peak = started_at_ms, Peak()
        self.evidence = Evidence(started_at=started_at_ms and started_at_ms / 1000, previous=previous)


class MicroVMs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._sdk: Any = None
        self._sandboxes: dict[str, Sandbox] = {}
        self._reported: dict[str, Sighting] = {}
        self._full_at = 0.0
        self._wake = asyncio.Event()
        self._problem = ""
        context.link.on_connect(self.recheck)

    async def recheck(self) -> None:
        self._full_at = 0
        self._wake.set()

    async def run(self) -> None:
        if find_spec("microsandbox") is None:
            return
        while True:
            self._wake.clear()
            if await self._load() and await self._list():
                with suppress(LinkError):
                    await self._report()
            await waiting.until(self._wake, at_most=LIST_SECONDS)

    async def read(self, target: Target, *, sampling: bool) -> Result:
        if not await self._load():
            return "source_not_configured"
        known = self._sandboxes.get(target.native_id)
        name = known.name if known else target.native_id.partition("@")[0]
        try:
            handle = await self._sdk.Sandbox.get(name)
            info = await handle.info()
            if target.native_id not in (name, _native_id(info)):
                return "runtime_not_running"
            sandbox = await self._take(handle, info)
            if STATES.get(info["status"]) != "running":
                return "runtime_not_running"
            metrics, config = await handle.metrics(), await _config(handle)
        except (*self._gone, self._sdk.SandboxNotRunningError):
            return "runtime_not_running"
        except self._sdk.MicrosandboxError:
            return "sample_unavailable"
        # The SDK gives zero for what the guest has not reported, and no running guest uses nothing.
        cpu_seconds, memory = metrics.vcpu_time_ns / 1e9 or None, metrics.memory_bytes or None
        if time.time() - metrics.timestamp_ms / 1000 > STALE_SECONDS or not (cpu_seconds or memory):
            return "sample_unavailable"
        sandbox.take_metrics(metrics)
        observed_at_ms = round(metrics.timestamp_ms)
        return Reading(
            observed_at_ns=observed_at_ms * 10**6,
            started_at_ns=min(sandbox.started_at_ms or 0, observed_at_ms) * 10**6,
            cpu_seconds=cpu_seconds,
            capacity_cores=float(config.get("resources", {}).get("cpus", 0)) or None,
            memory_bytes=memory,
            memory_limit_bytes=metrics.memory_limit_bytes or None,
            peak_memory_bytes=sandbox.peak.take(memory, sampling=sampling),
            claimed_session=sightings.claimed_session(sandbox.labels),
        )

    async def _load(self) -> bool:
        """The SDK is large, and makes its home when first called, so it waits until that home exists."""
        if self._sdk is None and _has_catalog() and find_spec("microsandbox"):
            self._sdk = await asyncio.to_thread(import_module, "microsandbox")
        # Its cloud's sandboxes are not this machine's, and have no metrics.
        return self._sdk is not None and self._sdk.configured_context().kind == "local"

    @property
    def _gone(self) -> tuple[type[Exception], ...]:
        return self._sdk.SandboxNotFoundError, self._sdk.SandboxReplacedError

    async def _list(self) -> bool:
        """Whether the catalog could be read."""
        listed, missing, cursor, problem = [], set(self._sandboxes), None, ""
        try:
            while True:
                page = await self._sdk.Sandbox.list_with(cursor=cursor, limit=PAGE_SIZE)
                for handle in page.sandboxes:
                    with suppress(*self._gone):
                        listed.append(await self._take(handle, await handle.info()))
                if not (cursor := page.next_cursor):
                    break
            metrics = await self._sdk.all_sandbox_metrics()
        except self._sdk.MicrosandboxError as error:
            problem = str(error) or type(error).__name__
            if problem != self._problem:
                logger.warning("Cannot list microsandbox's sandboxes: %s", problem)
        self._problem = problem
        if self._context.status.get("microsandbox") != (not problem):
            self._context.status["microsandbox"] = not problem
            self._context.beat_now.set()
        if problem:
            return False
        for sandbox in listed:
            missing.discard(sandbox.native_id)
            if sandbox.state == "running" and sandbox.name in metrics:
                sandbox.take_metrics(metrics[sandbox.name])
        for sandbox in map(self._sandboxes.__getitem__, missing):
            sandbox.state, sandbox.evidence.removed = "removed", True
            sandbox.evidence.peak_memory_bytes = sandbox.peak.overall
        return True

    async def _take(self, handle: Any, info: Info) -> Sandbox:
        native_id = _native_id(info)
        if native_id not in self._sandboxes:
            labels = await self._labels(await _config(handle))
            self._sandboxes.setdefault(
                native_id, Sandbox(native_id=native_id, name=handle.name, labels=labels)
            )
        self._sandboxes[native_id].take_status(info)
        return self._sandboxes[native_id]

    async def _labels(self, config: dict[str, Any]) -> dict[str, str]:
        """Like Docker, it merges an image's labels into a sandbox's."""
        labels = config.get("labels") or {}
        inherited: dict[str, str] | None = {}
        if read_labels(labels) and (image := config.get("image", {}).get("Oci")):
            try:
                detail = await self._sdk.Image.inspect(image["reference"])
                inherited = (detail.config and detail.config.labels) or {}
            except self._sdk.ImageNotFoundError:
                inherited = None
        return own_labels(labels, inherited)

    async def _report(self) -> None:
        full = time.monotonic() >= self._full_at
        if full:
            self._full_at, self._reported = time.monotonic() + FULL_REPORT_SECONDS, {}
        seen = {
            native_id: Sighting(
                native_id=native_id,
                name=sandbox.name,
                state=sandbox.state,
                labels=sandbox.labels,
                discover=sandbox.seen_alive
                and sightings.in_scope(self._context.options.discover, sandbox.labels),
                evidence=msgspec.structs.replace(sandbox.evidence),
            )
            for native_id, sandbox in self._sandboxes.items()
        }
        news = [sighting for native_id, sighting in seen.items() if self._reported.get(native_id) != sighting]
        if news or full:
            report = Report(
                provider_type="microsandbox", sightings=news, present=list(seen) if full else None
            )
            await self._context.link.call("discover", report)
        self._reported = seen
        for sighting in news:
            if sighting.state == "removed":
                self._sandboxes.pop(sighting.native_id, None)


def _has_catalog() -> bool:
    try:
        return Path(os.environ.get("MSB_HOME") or Path.home() / ".microsandbox", "db").is_dir()
    except OSError, RuntimeError:
        return False


def _native_id(info: Info) -> str:
    """Both its names and its ids are used again after a removal."""
    return f"{info['name']}@{((info['created_at'] or _EPOCH) - _EPOCH) // timedelta(milliseconds=1)}"


async def _config(handle: Any) -> dict[str, Any]:
    return (await handle.config())["spec"]
