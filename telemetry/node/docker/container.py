"""What a node knows of one container, and how Docker's answers and events change that."""

from typing import Any

import msgspec

from core import sightings
from core.evidence import Evidence, Kill
from core.sightings import Sighting, State, Verdict
from telemetry.node.docker.engine import nanoseconds

# These bound what a container that fails in a loop leaves behind.
MAX_MOMENTS = 10
MAX_UNSENT_ENDS = 20

DEFAULT_CPU_PERIOD = 100_000
# Other options can hold credentials, and these records are written to disk.
LOG_OPTIONS = (
    "max-size",
    "max-file",
    "compress",
    "mode",
    "cache-disabled",
    "cache-max-size",
    "cache-max-file",
)
COMPOSE_HASH = "com.docker.compose.config-hash"
COMPOSE_LABELS = (sightings.COMPOSE_PROJECT, sightings.COMPOSE_SERVICE, sightings.COMPOSE_NUMBER)


class Container(msgspec.Struct, kw_only=True):
    id: str
    name: str = ""
    # Those that discovery reads, without the ones that came from its image.
    labels: dict[str, str] = {}
    state: State = "created"
    tty: bool = False
    log_driver: str = ""
    log_options: dict[str, str] = {}
    auto_remove: bool = False
    created_at_ns: int = 0
    pid: int = 0
    started_at_ns: int | None = None
    # `host:port` for its `sandscope.port`. The last one stays while it is stopped.
    address: str = ""
    cpu_limit: float | None = None
    memory_limit_bytes: int | None = None
    cgroup_parent: str = ""
    evidence: Evidence = msgspec.field(default_factory=Evidence)

    # Whether this node offers it for discovery.
    eligible: bool = False
    # Whether Core has said what it is, which it does once the container has started. None: nothing.
    judged: bool = False
    verdict: Verdict | None = None

    adopted: bool = False
    # It had stopped before it could be discovered, and is left alone until it starts again.
    dormant: bool = False
    last_event_ns: int = 0
    unsent_ends: list[Evidence] = []

    @property
    def alive(self) -> bool:
        return self.state in ("running", "paused")

    def configure(self, found: dict[str, Any]) -> None:
        """Takes from an inspection what holds for any of its runs."""
        limits = found["HostConfig"]
        self.name = found["Name"].removeprefix("/")
        self.tty = bool(found["Config"].get("Tty"))
        log = limits.get("LogConfig") or {}
        self.log_driver = log.get("Type", "")
        self.log_options = {
            name: value for name, value in (log.get("Config") or {}).items() if name in LOG_OPTIONS
        }
        self.auto_remove = bool(limits.get("AutoRemove"))
        self.created_at_ns = nanoseconds(found.get("Created")) or 0
        self.cgroup_parent = limits.get("CgroupParent") or ""
        self.cpu_limit = cpu_limit(limits)
        self.memory_limit_bytes = max(limits.get("Memory") or 0, 0) or None
        self.address = address(found, self.labels.get(sightings.PORT, "")) or self.address
        if self.alive:
            self.evidence.memory_limit_bytes = self.memory_limit_bytes

    def begin_run(self, started_at_ns: int) -> None:
        previous = None
        if self.started_at_ns is not None:
            previous = msgspec.structs.replace(self.evidence, previous=None)
            self.unsent_ends = [*self.unsent_ends, previous][-MAX_UNSENT_ENDS:]
        self.state, self.started_at_ns, self.pid, self.dormant = "running", started_at_ns, 0, False
        self.evidence = Evidence(
            started_at=started_at_ns / 1e9,
            oom_killed=False,
            memory_limit_bytes=self.memory_limit_bytes,
            previous=previous,
        )

    def take_run(self, found: dict[str, Any]) -> None:
        """Takes the details of the present run from an inspection, unless that shows another run."""
        state = found["State"]
        if self.started_at_ns is None or started_at_ns(found) != self.started_at_ns:
            return
        self.pid = state.get("Pid") or 0
        self.evidence.restart_count = found.get("RestartCount")
        self.evidence.oom_killed = bool(self.evidence.oom_killed or state.get("OOMKilled"))
        if not self.alive and state_of(found) == "stopped":
            self.evidence.exit_code = state.get("ExitCode")
            if finished := nanoseconds(state.get("FinishedAt")):
                self.evidence.finished_at = finished / 1e9

    def take_state(self, found: dict[str, Any]) -> None:
        """Catches up with an inspection, after a time in which events may have been missed."""
        if (started := started_at_ns(found)) is None:
            return
        if started != self.started_at_ns:
            self.begin_run(started)
        self.state = state_of(found)
        self.take_run(found)

    def take_event(self, action: str, attributes: dict[str, str], at: float) -> None:
        """Any event of the present run but its start."""
        evidence = self.evidence
        if action == "oom":
            evidence.oom_killed = True
            evidence.oom_events += 1
            evidence.oom_times = [*evidence.oom_times, at][-MAX_MOMENTS:]
        elif action == "kill":
            evidence.kills = [*evidence.kills, Kill(_number(attributes.get("signal")), at)][-MAX_MOMENTS:]
        elif action == "stop":
            evidence.stopped_at = at
        elif action == "die":
            self.state = "removed" if evidence.removed else "stopped"
            evidence.exit_code = _number(attributes.get("exitCode"))
            evidence.finished_at = evidence.finished_at or at
            evidence.end_witnessed = True
        elif action in ("pause", "unpause") and self.alive:
            self.state = "paused" if action == "pause" else "running"
        elif action == "destroy":
            self.vanish()

    def vanish(self) -> None:
        self.state, self.evidence.removed = "removed", True

    def sightings(self) -> list[Sighting]:
        """The ends that Core has not heard of, then the present."""
        now = Sighting(
            native_id=self.id,
            state=self.state,
            name=self.name,
            labels=self.labels,
            discover=self.eligible and self.started_at_ns is not None,
            address=self.address,
            evidence=msgspec.structs.replace(self.evidence),
        )
        replace = msgspec.structs.replace
        return [*(replace(now, state="stopped", evidence=end, past=True) for end in self.unsent_ends), now]


def started_at_ns(found: dict[str, Any]) -> int | None:
    return nanoseconds(found["State"].get("StartedAt"))


def state_of(found: dict[str, Any]) -> State:
    """For a container that has started at some time."""
    state = found["State"]
    if not state.get("Running") or state.get("Restarting"):
        return "stopped"
    return "paused" if state.get("Paused") else "running"


def read_labels(labels: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in labels.items()
        if name.startswith(sightings.LABEL_PREFIX) or name in COMPOSE_LABELS
    }


def own_labels(labels: dict[str, str], inherited: dict[str, str] | None) -> dict[str, str]:
    """Docker merges an image's labels into its containers', so one with the image's value is the image's.

    `inherited` is None when the image is gone. Then no label is trusted to place the container.
    """
    own = read_labels(labels)
    if inherited is None:
        return {name: value for name, value in own.items() if name in (sightings.IGNORE, *COMPOSE_LABELS)}
    # Compose labels the images that it builds with project and service, but numbers only containers.
    # An image has a number when it was committed from one, or made to look so.
    numbered = sightings.COMPOSE_NUMBER
    if all(labels.get(name) == inherited.get(name) for name in (numbered, COMPOSE_HASH)):
        own.pop(numbered, None)
    return {
        name: value for name, value in own.items() if name in COMPOSE_LABELS or inherited.get(name) != value
    }


def cpu_limit(limits: dict[str, Any]) -> float | None:
    if (nano_cpus := limits.get("NanoCpus") or 0) > 0:
        return nano_cpus / 1e9
    if (quota := limits.get("CpuQuota") or 0) > 0:
        return quota / (limits.get("CpuPeriod") or DEFAULT_CPU_PERIOD)
    cpus: set[int] = set()
    for span in filter(None, (limits.get("CpusetCpus") or "").split(",")):
        first, _, last = span.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return float(len(cpus)) or None


def address(found: dict[str, Any], port_label: str) -> str:
    """Where its node reaches that port: where it is published, or else on the container's own address."""
    port = _number(port_label)
    if port is None or not 0 < port < 65536:
        return ""
    if found["HostConfig"].get("NetworkMode") == "host":
        return f"127.0.0.1:{port}"
    network = found.get("NetworkSettings") or {}
    # A stopped container has only the bindings that it was made with.
    for ports in (network.get("Ports"), found["HostConfig"].get("PortBindings")):
        for binding in (ports or {}).get(f"{port}/tcp") or []:
            if _number(binding.get("HostPort")):
                host = binding.get("HostIp") or "0.0.0.0"
                host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
                return f"[{host}]:{binding['HostPort']}" if ":" in host else f"{host}:{binding['HostPort']}"
    for attached in (network.get("Networks") or {}).values():
        if attached.get("IPAddress"):
            return f"{attached['IPAddress']}:{port}"
    return ""


def _number(text: str | None) -> int | None:
    try:
        return int(text or "")
    except ValueError:
        return None
