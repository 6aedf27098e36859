"""The machine's own figures, as far as this process's namespaces show them."""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from telemetry.node.protocol import Host

PROC_SELF = Path("/proc/self")


def machine_id() -> str:
    """Equal for two processes only if a pid means the same to both."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/etc/machine-id").read_text().strip())
    with suppress(OSError):
        parts.append(str((PROC_SELF / "ns/pid").readlink()))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


class HostMeter:
    """One for each connection, whose first heartbeat has no CPU share."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._ticks: tuple[float, float] | None = None

    def measure(self) -> Host:
        host = Host(
            cpu_count=psutil.cpu_count(), effective_cpu_cores=effective_cores(), cpu_utilization=self._busy()
        )
        with suppress(OSError):
            memory = psutil.virtual_memory()
            host.total_memory_bytes, host.available_memory_bytes = memory.total, memory.available
        with suppress(OSError):
            disk = psutil.disk_usage(str(self._state_dir))
            host.total_disk_bytes, host.available_disk_bytes = disk.total, disk.free
        return host

    def _busy(self) -> float | None:
        before, self._ticks = self._ticks, None
        with suppress(OSError, ValueError):
            times = psutil.cpu_times()._asdict()
            idle = times.pop("idle") + times.pop("iowait", 0)
            # The kernel counts guests' time in `user` and `nice` as well.
            self._ticks = sum(spent for name, spent in times.items() if not name.startswith("guest")), idle
        if before is None or self._ticks is None:
            return None
        # Ticks are hundredths of a second, so rounding removes only the error of floating point.
        busy, idle = (round(now - then, 4) for now, then in zip(self._ticks, before, strict=True))
        return busy / (busy + idle) if busy >= 0 and idle >= 0 and busy + idle > 0 else None


def effective_cores() -> float | None:
    """The least of this process's affinity and the quotas of its cgroup and of those above it."""
    try:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
        return (cores and min([cores, *(_quotas() if psutil.LINUX else [])])) or None
    except OSError, ValueError:
        return None


def _quotas() -> Iterator[float]:
    for folder, v2 in _cpu_cgroups():
        with suppress(FileNotFoundError):
            if v2:
                quota, period = (folder / "cpu.max").read_text().split()
            else:
                quota, period = ((folder / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
            if quota != "max" and int(quota) > 0:
                yield int(quota) / int(period)


def _cpu_cgroups() -> Iterator[tuple[Path, bool]]:
    """The visible folders that can hold a CPU quota for this process, and whether each is of version 2."""
    paths: dict[bool, PurePosixPath] = {}
    for line in (PROC_SELF / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths[not controllers] = PurePosixPath(path)
    for line in (PROC_SELF / "mountinfo").read_text(errors="replace").splitlines():
        if " - cgroup" not in line:
            continue
        fields = line.split()
        root, mount_point, v2 = fields[3], fields[4], " - cgroup2 " in line
        if v2 in paths and (v2 or "cpu" in fields[-1].split(",")) and paths[v2].is_relative_to(root):
            inner = paths[v2].relative_to(root)
            yield from ((Path(mount_point, level), v2) for level in (inner, *inner.parents))
