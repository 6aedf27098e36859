"""Readings of a process and all that it started."""

import asyncio
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import psutil

from core import pids
from telemetry.node import peaks
from telemetry.node.protocol import Reading, Result, Target

# Start times are reckoned from the boot time, which is whole seconds and moves as the clock is set.
START_SLACK_SECONDS = 2
# A tree that nobody has read for this long is no longer polled for its peak.
FORGET_SECONDS = 900
# Proportional memory is costly to read, so a poll does so only when resident memory has moved this much.
RESIDENT_STEP_BYTES = 2**20


def process_id(pid: int) -> str:
    """A native id that no later process with this pid can match."""
    return f"{pid}:{psutil.Process(pid).create_time():.2f}"


class Member(NamedTuple):
    process: psutil.Process
    parent: int
    # Its own, and that of the children that it has waited for.
    cpu_seconds: float


class Tree:
    """psutil's `is_running` compares start times, so a reused pid is never taken for a member."""

    def __init__(self, root: psutil.Process) -> None:
        self.root = root
        self.started_at_ns = round(root.create_time() * 100) * 10**7
        self.peak = peaks.Peak()
        self.read_at = time.monotonic()
        self._members = {root.pid: Member(root, 0, 0.0)}
        self._departed_seconds = self._cpu_seconds = 0.0
        self._resident = 0

    def running(self) -> bool:
        return self.root.is_running() and self.root.status() != psutil.STATUS_ZOMBIE

    def cpu_seconds(self, children: dict[int, list[int]]) -> float:
        """Also brings the members up to date. One that was orphaned stays a member."""
        before, self._members = self._members, {}
        queue = [member.process for member in before.values() if member.process.is_running()]
        queued = {process.pid for process in queue}
        # Parents come first, so a child that is waited for meanwhile is missed once, not counted twice.
        for process in queue:
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                spent = times.user + times.system + times.children_user + times.children_system
                self._members[process.pid] = Member(process, process.ppid(), spent)
            for pid in set(children.get(process.pid, ())) - queued:
                with suppress(psutil.Error):
                    queue.append(psutil.Process(pid))
                    queued.add(pid)
        for pid in before.keys() - self._members.keys():
            if not self._waited_for(pid, before):
                self._departed_seconds += before[pid].cpu_seconds
        total = self._departed_seconds + sum(member.cpu_seconds for member in self._members.values())
        # The kernel credits nobody with the children of a parent that ignores SIGCHLD.
        self._departed_seconds += max(0, self._cpu_seconds - total)
        self._cpu_seconds = max(self._cpu_seconds, total)
        return self._cpu_seconds

    def _waited_for(self, pid: int, before: dict[int, Member]) -> bool:
        """Whether a member that is gone had an ancestor that is still a member, and now has its time."""
        for _ in before:
            pid = before[pid].parent
            if pid in self._members or pid not in before:
                break
        return pid in self._members

    def memory_bytes(self) -> int:
        """Proportional, so that pages which members share count once."""
        total = 0
        for member in self._members.values():
            with suppress(psutil.Error):
                try:
                    full = member.process.memory_full_info()
                    total += getattr(full, "pss", full.rss)
                except psutil.AccessDenied:
                    total += member.process.memory_info().rss
        return total

    def poll(self, children: dict[int, list[int]]) -> None:
        self.cpu_seconds(children)
        resident = 0
        for member in self._members.values():
            with suppress(psutil.Error):
                resident += member.process.memory_info().rss
        if resident > (self.peak.recent or 0) and abs(resident - self._resident) > RESIDENT_STEP_BYTES:
            self._resident = resident
            self.peak.note(self.memory_bytes())


class ProcessReader:
    def __init__(self) -> None:
        self._trees: dict[str, Tree] = {}
        self._lock = threading.Lock()
        self._children: dict[int, list[int]] = {}
        self._listed_at = 0.0

    async def run(self) -> None:
        async def poll() -> float:
            return await asyncio.to_thread(peaks.timed, self._poll) if self._trees else 0

        await peaks.keep_polling(poll)

    async def read(self, target: Target, *, sampling: bool) -> Result:
        if (named := pids.parse(target.native_id)) is None:
            return "malformed_identity"
        return await asyncio.to_thread(self._read, target, *named, sampling, time.monotonic())

    def _read(
        self, target: Target, pid: int, started: float | None, sampling: bool, asked_at: float
    ) -> Result:
        try:
            with self._lock:
                tree = self._trees.get(target.native_id)
                # With nothing else to go by, a pid means the first process that was seen with it.
                if tree is None or (target.age_seconds is not None and not tree.running()):
                    tree = _open(pid, started, target.age_seconds)
                if tree is None:
                    return "runtime_not_running"
                self._trees[target.native_id], tree.read_at = tree, time.monotonic()
                if not tree.running():
                    return "runtime_not_running"
                cpu_seconds, now = tree.cpu_seconds(self._children_since(asked_at)), time.time_ns()
                memory = tree.memory_bytes()
                cores = len(tree.root.cpu_affinity()) if psutil.LINUX else psutil.cpu_count()
                return Reading(
                    observed_at_ns=max(now, tree.started_at_ns),
                    started_at_ns=tree.started_at_ns,
                    cpu_seconds=round(cpu_seconds, 6),
                    capacity_cores=float(cores) if cores else None,
                    memory_bytes=memory,
                    peak_memory_bytes=tree.peak.take(memory, sampling=sampling),
                )
        except psutil.NoSuchProcess:
            return "runtime_not_running"
        except psutil.Error:
            return "sample_unavailable"

    def _poll(self) -> None:
        now = time.monotonic()
        for native_id, tree in list(self._trees.items()):
            with self._lock, suppress(psutil.Error):
                if now - tree.read_at > FORGET_SECONDS:
                    del self._trees[native_id]
                elif tree.running():
                    tree.poll(self._children_since(now))

    def _children_since(self, moment: float) -> dict[int, list[int]]:
        """One pass over the machine's processes serves all the trees of a request."""
        if self._listed_at < moment:
            self._children = defaultdict(list)
            for process in psutil.process_iter(["ppid"]):
                self._children[process.info["ppid"]].append(process.pid)
            self._listed_at = time.monotonic()
        return self._children


def _open(pid: int, started: float | None, age_seconds: float | None) -> Tree | None:
    """None if the process that has this pid now is not the one that was registered."""
    root = psutil.Process(pid)
    if started is not None:
        same = abs(root.create_time() - started) <= START_SLACK_SECONDS
    else:
        same = age_seconds is None or root.create_time() <= time.time() - age_seconds + START_SLACK_SECONDS
    return Tree(root) if same else None
