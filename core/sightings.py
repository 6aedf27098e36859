"""What discovery is told, and what it answers. Free of Django, so a node can use it."""

from typing import Literal
from uuid import UUID

import msgspec

from core.evidence import Evidence

LABEL_PREFIX = "sandscope."
IGNORE = "sandscope.ignore"
PROJECT = "sandscope.project"
SESSION = "sandscope.session"
APP = "sandscope.app"
VERSION = "sandscope.version"
PORT = "sandscope.port"
MANAGED = "sandscope.managed"
COMPOSE_PROJECT = "com.docker.compose.project"
COMPOSE_SERVICE = "com.docker.compose.service"
COMPOSE_NUMBER = "com.docker.compose.container-number"

State = Literal["created", "running", "paused", "stopped", "removed"]
ENDED = ("stopped", "removed")
Mode = Literal["all", "labelled", "off"]


class Sighting(msgspec.Struct, kw_only=True):
    native_id: str
    state: State
    name: str = ""
    # Its own labels, without those inherited from an image.
    labels: dict[str, str] = {}
    # False: only keep up what Core already knows of it.
    discover: bool = True
    # `host:port` as its node reaches it, if it declares a port.
    address: str = ""
    evidence: Evidence | None = None
    # An earlier run's end, delivered late. A sighting of the present follows it.
    past: bool = False


class Verdict(msgspec.Struct, kw_only=True, frozen=True):
    """What some compute is to Core."""

    kind: Literal["allocation", "instance"]
    id: UUID
    project_id: UUID
    session_id: UUID | None = None
    app_id: UUID | None = None
    app: str = ""
    # What an instance's log lines carry as `instance` and `version`.
    name: str = ""
    version: str = ""
    address: str = ""
    managed: bool = False


def is_set(labels: dict[str, str], name: str) -> bool:
    return labels.get(name, "").strip().lower() in ("true", "1", "yes")


def in_scope(mode: Mode, labels: dict[str, str]) -> bool:
    """Whether compute with these labels is discovered in this mode."""
    if mode == "off" or is_set(labels, IGNORE):
        return False
    return mode == "all" or any(name.startswith(LABEL_PREFIX) for name in labels)


def claimed_session(labels: dict[str, str]) -> str:
    """The session id that these labels name, in its usual spelling. Empty if they name none."""
    try:
        return str(UUID(labels.get(SESSION, "").strip()))
    except ValueError:
        return ""
