"""What a node knows of containers, on disk: an end that Core has not heard of survives a restart."""

import logging
from pathlib import Path

import msgspec

from telemetry.node.docker.container import Container

logger = logging.getLogger(__name__)


class Ledger(msgspec.Struct, kw_only=True):
    version: int = 1
    # All of Docker's events up to this time are accounted for. None before the first listing.
    cursor_ns: int | None = None
    containers: dict[str, Container] = {}


def load(path: Path) -> Ledger:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Ledger)
    except FileNotFoundError:
        return Ledger()
    except msgspec.DecodeError:
        logger.warning("%s is damaged, so this node starts again from what Docker lists.", path)
        return Ledger()


def save(path: Path, ledger: Ledger) -> None:
    draft = path.with_suffix(".new")
    try:
        draft.write_bytes(msgspec.json.encode(ledger))
        draft.replace(path)
    except OSError as error:
        logger.warning("Cannot write %s: %s.", path, error.strerror)
