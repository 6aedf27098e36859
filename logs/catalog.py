"""Finds the log of an app or a command. A log is made on first use."""

import re
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS

from core import keys, lookups, sql
from core.errors import Invalid, NotFound
from core.models import App, Key, Project, Session
from logs.models import Log

MAIN_COMMAND = "exe-start"
COMMAND_NAME = r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}"
KEYS_APP = "app.project_id = key.project_id AND app.name = %(app)s"
_OF_PROJECT = "FROM core_app app JOIN logs_log log ON log.app_id = app.id WHERE app.project_id = %s"
_BY_NAME = f"SELECT log.id {_OF_PROJECT} AND app.name = %s"
_NAMED = f"SELECT log.id, {sql.columns(App, 'app')} {_OF_PROJECT} AND app.name = ANY(%s::text[])"
_NAMES = f"SELECT log.id, app.name {_OF_PROJECT}"


def app_log(app: App) -> Log:
    log, _ = Log.objects.get_or_create(app=app)
    log.app = app
    return log


def known_log(id: int) -> Log:
    """Only its id is loaded until more is asked for."""
    return Log.from_db(DEFAULT_DB_ALIAS, ["id"], [id])


def app_log_by_name(project: Project, name: str) -> Log:
    """For routes."""
    if "\0" not in name and (found := sql.rows(_BY_NAME, [project.id, name])):
        return known_log(found[0][0])
    return app_log(lookups.get_app(project, name))


def key_and(secret: str, app: str, query: str) -> tuple[Key | None, tuple[Any, ...] | None]:
    """A key, and the row of a query that has `KEYS_APP` as its condition, if that app has a log."""
    key, row = keys.find_key_and(secret, sql.Statement(query, {"app": "" if "\0" in app else app}))
    return key, row if row and row[0] else None


def apps_with_logs(project: Project, names: Iterable[str]) -> dict[str, App]:
    """Those that exist, by name. Of each one's `log`, only the id is loaded."""
    found = {}
    for log_id, *values in sql.rows(_NAMED, [project.id, list(names)]):
        app = App.from_db(DEFAULT_DB_ALIAS, (), values)
        app.project, app.log = project, Log.from_db(DEFAULT_DB_ALIAS, ["id", "app_id"], [log_id, app.id])
        found[app.name] = app
    return found


def app_names(project: Project) -> dict[int, str]:
    """By the id of each app's log."""
    return dict(sql.rows(_NAMES, [project.id]))


def app_logs(apps: Iterable[App]) -> dict[UUID, Log]:
    by_id = {app.id: app for app in apps}
    found = {log.app_id: log for log in Log.objects.filter(app_id__in=by_id)}
    for log in found.values():
        log.app = by_id[log.app_id]  # type: ignore[index]
    return {id: found.get(id) or app_log(app) for id, app in by_id.items()}


def command_log(session: Session, command: str = MAIN_COMMAND) -> Log:
    if not re.fullmatch(COMMAND_NAME, command):
        raise Invalid("A command's name has up to 128 letters, digits and `._:-`.", param="command")
    log, _ = Log.objects.get_or_create(session=session, command=command)
    log.session = session
    return log


def command_log_to_read(session: Session, command: str) -> Log:
    """A read makes no log but the main command's, which exists from the session's start."""
    if command != MAIN_COMMAND and ("\0" in command or not session.logs.filter(command=command).exists()):
        raise NotFound("No output has been posted for this command.")
    return command_log(session, command)
