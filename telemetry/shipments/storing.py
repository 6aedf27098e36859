"""Stores what a node ships, each entry once, and only in the logs of its own compute."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction
from django.db.models import Q

from core.lookups import parse_uuid
from core.models import Allocation, App, Instance, Node
from logs import catalog, ingest
from logs.models import Log
from telemetry.node.shipping.entries import APP, CONTAINER, FORGET, GAP_MESSAGES, Entry, to_stamp
from telemetry.shipments.models import SourceMark, SpoolMark


@dataclass(frozen=True)
class Target:
    log: Log
    compute: Allocation | Instance | None = None

    @property
    def origin(self) -> dict[str, str]:
        """The fields that say where in an app a line comes from."""
        if not isinstance(self.compute, Instance):
            return {}
        version = self.compute.version
        return {"instance": str(self.compute)} | ({"version": version} if version else {})


@transaction.atomic
def store(node: Node, spool: UUID, entries: list[Entry]) -> list[str]:
    """Returns the sources that have no log here. What they sent is thrown away."""
    mark, _ = SpoolMark.objects.select_for_update().get_or_create(node=node, spool=spool)
    entries = [entry for entry in entries if entry.offset > mark.offset]
    if not entries:
        return []
    sources = {entry.source for entry in entries}
    targets = container_targets(node, _ids(sources, CONTAINER)) | _app_targets(node, _ids(sources, APP))
    known = [entry for entry in entries if entry.source in targets]

    pieces: dict[int, list[bytes]] = defaultdict(list)
    for entry in known:
        target = targets[entry.source]
        if entry.lines:
            pieces[target.log.id].append(_with_fields(entry.lines, target.origin))
        elif entry.gap:
            pieces[target.log.id].append(msgspec.json.encode(gap_line(entry, target)) + b"\n")
    if pieces:
        ingest.append_many([(log, b"".join(parts)) for log, parts in pieces.items()], from_node=True)

    for source, problem in {e.source: e.problem for e in known if e.problem is not None}.items():
        if compute := targets[source].compute:
            text = problem.replace("\0", "")[:255]
            type(compute).objects.filter(id=compute.id).update(log_problem=text)
    _keep_positions(node, spool, [e for e in entries if e.source in targets or e.position == FORGET])
    mark.offset = max(entry.offset for entry in entries)
    mark.save(update_fields=["offset"])
    return sorted(sources - targets.keys())


def gap_line(entry: Entry, target: Target) -> dict[str, Any]:
    """It bears the time of the gap's start, which puts it in the lost lines' place."""
    return target.origin | {
        "ts": to_stamp(entry.since),
        "kind": "platform",
        "event": "logs.gap",
        "message": GAP_MESSAGES.get(entry.gap, "Lines were lost."),
        "reason": entry.gap,
        "since": to_stamp(entry.since),
        "until": to_stamp(entry.until),
        "lines": entry.count,
    }


def container_targets(node: Node, ids: list[str]) -> dict[str, Target]:
    if not ids:
        return {}
    own = {"node": node, "provider_type": "docker", "native_id__in": ids}
    instances = Instance.objects.filter(**own).select_related("app")
    allocations = Allocation.objects.filter(**own).select_related("session")
    if node.limited:
        instances = instances.filter(app__project__nodes=node)
        allocations = allocations.filter(session__project__nodes=node)
    logs = catalog.app_logs([instance.app for instance in instances]) if instances else {}
    targets = [Target(logs[instance.app_id], instance) for instance in instances]
    targets += [Target(catalog.command_log(allocation.session), allocation) for allocation in allocations]
    return {CONTAINER + target.compute.native_id: target for target in targets if target.compute}


def _app_targets(node: Node, ids: list[str]) -> dict[str, Target]:
    if not ids:
        return {}
    apps = App.objects.filter(id__in=filter(None, map(parse_uuid, ids)))
    # A request may find no instance: the local node records it, or the one that failed to make an instance.
    if not node.is_local:
        apps = apps.filter(Q(id__in=node.instances.values("app_id")) | Q(lifecycle__isnull=False))
    if node.limited:
        apps = apps.filter(project__nodes=node)
    return {f"{APP}{id}": Target(log) for id, log in catalog.app_logs(list(apps)).items()}


def _ids(sources: set[str], prefix: str) -> list[str]:
    return [source.removeprefix(prefix) for source in sources if source.startswith(prefix)]


def _with_fields(lines: bytes, fields: dict[str, str]) -> bytes:
    """Adds them to each line without parsing it. In JSON, a newline can only be the end of a line."""
    if not fields:
        return lines
    return (b"\n" + lines).replace(b"\n{", b"\n" + msgspec.json.encode(fields)[:-1] + b",")[1:]


def _keep_positions(node: Node, spool: UUID, entries: list[Entry]) -> None:
    latest = {entry.source: entry.position for entry in entries if entry.position is not None}
    if forgotten := [source for source, position in latest.items() if position == FORGET]:
        node.source_marks.filter(source__in=forgotten).delete()
    SourceMark.objects.bulk_create(
        [SourceMark(node=node, source=s, spool=spool, position=p) for s, p in latest.items() if p != FORGET],
        update_conflicts=True,
        unique_fields=["node", "source"],
        update_fields=["spool", "position"],
    )
