"""Which log each of a node's sources goes to. A node's own compute is its only claim to one."""

import re
from collections.abc import Collection
from uuid import UUID

import msgspec

from core import sql
from core.models import Allocation, App, Instance, Node, Session
from logs import catalog
from telemetry.node.shipping.entries import APP, CONTAINER

_CONTAINER = re.compile(f"{CONTAINER}[0-9a-f]+")
_APP = re.compile(f"{APP}[0-9a-f]{{8}}-[0-9a-f]{{4}}-[0-9a-f]{{4}}-[0-9a-f]{{4}}-[0-9a-f]{{12}}")
_OWN = "own.provider_type = 'docker' AND own.node_id = %(node)s AND own.native_id = ANY(%(ids)s::text[])"
_CONTAINERS = f"""
SELECT own.native_id, own.id, own.app_id, log.id, coalesce(nullif(own.name, ''), own.id::text), own.version
FROM core_instance own LEFT JOIN logs_log log ON log.app_id = own.app_id WHERE {_OWN}
UNION ALL
SELECT own.native_id, own.id, own.session_id, log.id, NULL, NULL
FROM core_allocation own LEFT JOIN logs_log log
    ON log.session_id = own.session_id AND log.command = '{catalog.MAIN_COMMAND}'
WHERE {_OWN}
"""
# A request may find no instance: the local node records it, or the one that failed to make an instance.
_APPS = """
SELECT app.id::text, log.id FROM core_app app LEFT JOIN logs_log log ON log.app_id = app.id
WHERE app.id = ANY(%(ids)s::uuid[]) AND (
    (%(local)s OR app.lifecycle IS NOT NULL) AND (NOT %(limited)s OR EXISTS (
        SELECT FROM core_node_projects WHERE node_id = %(node)s AND project_id = app.project_id))
    OR app.id IN (SELECT app_id FROM core_instance WHERE node_id = %(node)s))
"""


class Target(msgspec.Struct, gc=False):
    log_id: int
    # The fields that say where in an app a line comes from.
    origin: dict[str, str]
    model: type[Allocation | Instance] | None = None
    compute_id: UUID | None = None


def find(node: Node, sources: Collection[str]) -> dict[str, Target]:
    containers = [source.removeprefix(CONTAINER) for source in filter(_CONTAINER.fullmatch, sources)]
    apps = [source.removeprefix(APP) for source in filter(_APP.fullmatch, sources)]
    return (_of_containers(node, containers) if containers else {}) | (_of_apps(node, apps) if apps else {})


def _of_containers(node: Node, ids: list[str]) -> dict[str, Target]:
    found = {}
    for native, id, owner, log, name, version in sql.rows(
        _CONTAINERS, {"node": node.id, "ids": sql.array(ids)}
    ):
        if name is None:
            target = Target(log or catalog.command_log(Session(id=owner)).id, {}, Allocation, id)
        else:
            origin = {"instance": name} | ({"version": version} if version else {})
            target = Target(log or catalog.app_log(App(id=owner)).id, origin, Instance, id)
        found[CONTAINER + native] = target
    return found


def _of_apps(node: Node, ids: list[str]) -> dict[str, Target]:
    asked = {"node": node.id, "local": node.is_local, "limited": node.limited, "ids": sql.array(ids)}
    return {
        APP + id: Target(log or catalog.app_log(App(id=UUID(id))).id, {})
        for id, log in sql.rows(_APPS, asked)
    }
