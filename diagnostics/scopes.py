"""Reports and alerts are served twice: to the Core key, and to a project's own keys."""

from typing import Any

from core.api.views import CoreView, ProjectView
from core.lookups import get_project
from core.models import Project


class ForOperator(CoreView):
    operator = True

    def scope(self) -> Project | None:
        """The project in the path. With none there, the route covers all."""
        return get_project(self.kwargs["project_id"]) if "project_id" in self.kwargs else None


class ForProject(ProjectView):
    operator = False
    write_scope = "admin"

    def scope(self) -> Project | None:
        return self.project


def served(handlers: type, *, to: type[ForOperator | ForProject]) -> Any:
    """The view that runs these handlers for one kind of key."""
    view: Any = type(handlers.__name__, (handlers, to), {"__module__": handlers.__module__})
    return view.as_view()


class Handlers:
    """What `served` gives a class of handlers."""

    operator: bool
    actor: Any
    scope: Any
