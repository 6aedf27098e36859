"""What each part of a node is given."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from core.sightings import Mode
from telemetry.node.docker.watcher import Watcher
from telemetry.node.link import Link


@dataclass(frozen=True, kw_only=True)
class Options:
    core_url: str
    state_dir: Path
    discover: Mode = "all"
    gateway_listen: str | None = None
    gateway_advertise: str | None = None


@dataclass(kw_only=True)
class Context:
    options: Options
    link: Link
    watcher: Watcher
    # Sent with each heartbeat, and stored as `Node.status`. Each part keeps to a key of its own.
    status: dict[str, Any] = field(default_factory=dict)
    # Set it to have a heartbeat sent without waiting for the next one.
    beat_now: asyncio.Event = field(default_factory=asyncio.Event)

    def folder(self, name: str) -> Path:
        """A private folder in the node's state."""
        path = self.options.state_dir / name
        path.mkdir(mode=0o700, exist_ok=True)
        return path
