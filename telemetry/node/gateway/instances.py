"""An app's instances on this machine: Core's list, corrected by what Docker says now."""

from msgspec.structs import replace

from core import sightings
from telemetry.node.docker.watcher import Watcher
from telemetry.node.gateway.table import Route, Target

# On a container that we made: `<app id>:<digest of its template>`.
TEMPLATE_LABEL = "sandscope.template"


class Instances:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._running: dict[str, list[Target]] = {}
        # Containers that are being stopped, and must get no more requests.
        self.stopping: set[str] = set()

    def changed(self, *_: object) -> None:
        self._running.clear()

    def running(self, route: Route) -> list[Target]:
        if (found := self._running.get(route.app_id)) is None:
            found = self._running[route.app_id] = [
                target for target in self.all(route) if target.state == "running" and target.address
            ]
        return found

    def all(self, route: Route) -> list[Target]:
        """Core hears of changes late, or not at all while it is down."""
        found = [self._now(target) for target in route.instances]
        if route.lifecycle:
            listed = {target.container_id for target in found}
            for container in self._watcher.containers.values():
                ours = container.labels.get(TEMPLATE_LABEL, "").startswith(route.app_id)
                if ours and container.id not in listed:
                    version = container.labels.get(sightings.VERSION, "")
                    made = Target(name=container.name, address="", state="", version=version, managed=True)
                    found.append(self._now(replace(made, container_id=container.id)))
        return [target for target in found if target.state != "removed"]

    def _now(self, target: Target) -> Target:
        if not target.container_id:
            return target
        container = self._watcher.containers.get(target.container_id)
        if container is None:
            # Another container may have its address by now.
            return replace(target, state="removed")
        state = "stopped" if container.id in self.stopping else container.state
        return replace(target, state=state, address=container.address)
