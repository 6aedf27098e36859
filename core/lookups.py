"""The scoped ways to fetch an object named in a request. Another project's object is not found."""

from uuid import UUID

from django.db.models import Model, QuerySet

from core.errors import NotFound
from core.models import App, Node, Project, Session


def parse_uuid(text: str | UUID) -> UUID | None:
    """Only the hyphenated spelling counts, in either letter case."""
    try:
        parsed = UUID(str(text))
    except ValueError:
        return None
    return parsed if str(parsed) == str(text).lower() else None


def by_id[M: Model](objects: QuerySet[M], id: str | UUID, *, param: str | None = None) -> M:
    found = objects.filter(pk=parse_uuid(id)).first()
    if found is None:
        raise NotFound(f"No such {objects.model._meta.verbose_name}.", param=param)
    return found


def get_project(id: str | UUID) -> Project:
    return by_id(Project.objects.select_related("account__plan"), id)


def get_session(project: Project, id: str | UUID) -> Session:
    return by_id(project.sessions.all(), id)


def get_node(id: str | UUID, *, param: str | None = None) -> Node:
    return by_id(Node.objects.filter(removed_at=None), id, param=param)


def get_app(project: Project, name: str) -> App:
    app = None if "\0" in name else project.apps.filter(name=name).first()
    if app is None:
        raise NotFound("No such app.")
    return app
