"""Reaching the Docker engine, and saying plainly why not."""

import os
import threading
from collections.abc import Callable
from datetime import datetime
from typing import Any

import docker
import docker.errors

TIMEOUT_SECONDS = 15
# Connections kept open, and threads that may wait on the engine.
POOL_SIZE = 16
# `requests` raises subclasses of OSError.
ERRORS = (docker.errors.DockerException, OSError)


class DockerProblem(Exception):
    """Its text is one sentence for the operator."""

    def __init__(self, sentence: str, *, diagnostic: str = "docker_unavailable") -> None:
        super().__init__(sentence)
        self.diagnostic = diagnostic


def connect() -> docker.APIClient:
    """The engine that DOCKER_HOST, or else the current Docker context, names."""
    try:
        return docker.from_env(timeout=TIMEOUT_SECONDS, max_pool_size=POOL_SIZE).api
    except (*ERRORS, ValueError) as error:
        raise problem(error) from error


def problem(error: BaseException) -> DockerProblem:
    where = f" at {host}" if (host := os.environ.get("DOCKER_HOST")) else ""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, PermissionError):
            return DockerProblem(
                f"This user may not read Docker's socket{where}, so containers are not watched: "
                "add the user to the docker group (sudo usermod -aG docker $USER) and sign in again.",
                diagnostic="docker_permission_denied",
            )
        cause = cause.__cause__ or cause.__context__
    return DockerProblem(
        f"Docker does not answer{where}, so containers are not watched: start it, or set DOCKER_HOST."
    )


def nanoseconds(text: str | None) -> int | None:
    """One of Docker's RFC 3339 times. It writes the year 1 for never."""
    if not text or text.startswith("0001"):
        return None
    moment = datetime.fromisoformat(text)
    return int(moment.replace(microsecond=0).timestamp()) * 10**9 + moment.microsecond * 1000


def timestamp(nanoseconds: int) -> str:
    """As `since` and `until` take it."""
    return f"{nanoseconds // 10**9}.{nanoseconds % 10**9:09d}"


def follow(events: Any, deliver: Callable[[dict[str, Any] | None], None]) -> None:
    """Delivers each event from a thread of its own, and None when the stream ends."""

    def pump() -> None:
        try:
            for event in events:
                deliver(event)
        finally:
            deliver(None)

    threading.Thread(target=pump, name="docker-events", daemon=True).start()
