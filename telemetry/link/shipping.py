"""The calls that a node makes to ship logs."""

from datetime import UTC, datetime
from uuid import UUID

from core.models import Node
from telemetry.link.calls import handler
from telemetry.node.shipping.entries import RECALL, SETTINGS, SHIP, Shipment
from telemetry.shipments import keeping
lazy from telemetry.shipments import storing


@handler(SHIP, Shipment)
def ship(node: Node, shipment: Shipment) -> list[str]:
    return storing.store(node, shipment.spool, shipment.entries)


@handler(RECALL, UUID)
def recall(node: Node, spool: UUID) -> dict[str, bytes]:
    """The positions that the node's earlier spools reached."""
    return {mark.source: bytes(mark.position) for mark in node.source_marks.exclude(spool=spool)}


@handler(SETTINGS, float)
def settings(node: Node, clock: float) -> list[UUID]:
    return keeping.exchange(node, datetime.fromtimestamp(clock, UTC))
