"""Keeps the fields of `Node` that say whether, and how, it is connected."""

from uuid import UUID

import msgspec
from django.db import DEFAULT_DB_ALIAS, transaction
from django.utils import timezone

from core import keys, sql
from core.models import Node
from telemetry.link.signals import heartbeat_received
from telemetry.node import protocol

# Every call of a node runs this.
_CURRENT = f"""
    SELECT {sql.columns(Node, "node")} FROM core_node node
    WHERE id = %s AND digest = %s AND removed_at IS NULL
"""


class Dismissed(Exception):
    """The connection must end, with this close code."""

    def __init__(self, code: int) -> None:
        self.code = code


@transaction.atomic
def admit(secret: str, agent_id: str, connection: str) -> Node:
    """Makes this the node's connection. It replaces one of the same agent, which must have been lost."""
    found = keys.find_node(secret)
    if found is None:
        raise Dismissed(protocol.KEY_REFUSED)
    node = Node.objects.select_for_update(no_key=True).get(id=found.id)
    # Two machines with one key would each report the other's containers as gone.
    if node.online and not node.is_local and node.channel.partition(" ")[2] != agent_id:
        raise Dismissed(protocol.KEY_IN_USE)
    node.channel = f"{connection} {agent_id}"
    node.generation += 1
    node.save(update_fields=["channel", "generation"])
    return node


def current(admitted: Node) -> Node:
    """The node as it is now, if the connection that it was admitted on may go on."""
    if not (found := sql.rows(_CURRENT, [admitted.id, admitted.digest])):
        raise Dismissed(protocol.KEY_REFUSED)
    node = Node.from_db(DEFAULT_DB_ALIAS, (), found[0])
    if node.channel != admitted.channel:
        raise Dismissed(protocol.TRY_AGAIN)
    return node


def leave(node_id: UUID, channel: str) -> None:
    Node.objects.filter(id=node_id, channel=channel).update(channel="")


@transaction.atomic
def record_heartbeat(node: Node, beat: protocol.Heartbeat) -> None:
    """Its time is Core's, so a node with a wrong clock is neither dead nor immortal."""
    now = timezone.now()
    fields = {
        "last_seen_at": now,
        "clock_skew_seconds": round(beat.sent_at - now.timestamp(), 3),
        "core_url": beat.core_url,
        "machine_id": beat.machine_id,
        "provider": beat.provider,
        "provider_ready": not beat.diagnostic,
        "diagnostic": beat.diagnostic,
        "host": msgspec.to_builtins(beat.host) | {"observed_at": f"{now:%Y-%m-%dT%H:%M:%SZ}"},
        "status": beat.status,
    }
    for name, value in fields.items():
        setattr(node, name, value)
    node.save(update_fields=list(fields))
    heartbeat_received.send(Node, node=node, host=beat.host)
