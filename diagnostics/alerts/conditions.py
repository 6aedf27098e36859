"""One function for each kind of rule. Each yields the subjects for which the rule holds right now."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.template.defaultfilters import pluralize
from django.utils import timezone

from core.models import App, Instance, Node, Project, Session
from diagnostics.alerts.models import Alert, Rule
from diagnostics.reports.cost import project_costs
from diagnostics.reports.endings import Cause
from diagnostics.reports.models import Milestone
from logs.models import Log
from telemetry import sampler
from telemetry.metrics import series
from telemetry.models import Figures, InstanceFigures, SessionFigures
from telemetry.providers.interface import Reason
lazy from logs import parts, query, windows
lazy from logs.filters import LogFilter

# With fewer requests than this, one failure would be a high rate.
MIN_REQUESTS = 10

Subject = Session | Instance | App | Node | Project


@dataclass(frozen=True)
class Finding:
    subject: Subject
    # None when it cannot be told whether the rule holds. Then a firing alert stays as it is.
    message: str | None
    value: float | None = None


def memory_high(rule: Rule) -> Iterator[Finding]:
    fresh = Q(sampled_at__gte=timezone.now() - sampler.longest_step())
    high = fresh & Q(memory_ratio__gte=rule.threshold)
    firing = rule.alerts.filter(state=Alert.State.FIRING).values("subject_id")
    unknown = Q(pk__in=firing) & ~Q(reason=Reason.NOT_RUNNING) & ~(fresh & Q(status=Figures.Status.OBSERVED))
    tables: Any = [(SessionFigures, "session", "session"), (InstanceFigures, "instance", "instance__app")]
    for model, owner, joined in tables:
        rows = model.objects.filter(_within(rule, owner)).select_related(joined)
        for row in rows.filter(high | unknown).annotate(high=high):
            subject = getattr(row, owner)
            if row.high:
                used = f"{row.memory_ratio:.0%} of its {_size(row.memory_limit_bytes)} of memory"
                yield Finding(subject, f"{_named(subject)} uses {used}.", row.memory_ratio)
            else:
                yield Finding(subject, None)


def oom_kill(rule: Rule) -> Iterator[Finding]:
    for subject, count in _counted(rule, Milestone.objects.filter(event=Milestone.OUT_OF_MEMORY)):
        times = f" {count} times {_lately(rule)}" if count > 1 else ""
        yield Finding(subject, f"{_named(subject)} had a process killed for lack of memory{times}.", count)


def restart_loop(rule: Rule) -> Iterator[Finding]:
    """Being stopped on request, as an idle app is, does not count."""
    ends = Milestone.objects.filter(event=Milestone.ENDED).exclude(cause=Cause.STOPPED)
    for subject, count in _counted(rule, ends):
        yield Finding(subject, f"{_named(subject)} has ended {count} times {_lately(rule)}.", count)


def node_offline(rule: Rule) -> Iterator[Finding]:
    for node in _nodes():
        if not node.online:
            yield Finding(node, f"{_named(node)} is offline since {node.last_seen_at:%Y-%m-%d %H:%M} UTC.")


def node_disk(rule: Rule) -> Iterator[Finding]:
    for node in _nodes():
        total, free = node.host.get("total_disk_bytes"), node.host.get("available_disk_bytes")
        if not node.online or not total or free is None:
            yield Finding(node, None)
        elif (used := 1 - free / total) >= rule.threshold:
            yield Finding(node, f"{_named(node)} has {_size(free)} of disk left ({used:.0%} is used).", used)


def error_rate(rule: Rule) -> Iterator[Finding]:
    apps = App.objects.filter(_app_filter(rule, ""))
    narrowed = apps.values_list("id", flat=True) if rule.project_id or rule.app else None
    failing = {}
    for app_id, figures in series.totals(_window_start(rule), narrowed).items():
        errors, requests = figures.requests.get("5xx", 0), sum(figures.requests.values())
        if requests >= MIN_REQUESTS and errors / requests >= (rule.threshold or 0):
            failing[app_id] = errors, requests
    for app in apps.filter(id__in=failing):
        errors, requests = failing[app.id]
        said = f"{_named(app)} answered {errors} of {requests} requests with 5xx {_lately(rule)}."
        yield Finding(app, said, errors / requests)


def log_match(rule: Rule) -> Iterator[Finding]:
    """An alert never quotes a line: reading one is audited, and an alert goes to other services."""
    wanted = LogFilter(since=int(_window_start(rule).timestamp() * 1e9), icontains=rule.contains)
    logs = Log.objects.filter(Q(app__isnull=False) & _app_filter(rule, "app__") | _within(rule, "session"))
    written = {part.log for part in parts.find(windows.current(logs.values_list("id", flat=True)), wanted)}
    counts: Counter[App | Session] = Counter()
    for log in logs.filter(id__in=written).select_related("app", "session"):
        counts[log.owner] += query.count(log, wanted)
    for owner, count in counts.items():
        if count >= (rule.threshold or 0):
            lines = f"{count} line{pluralize(count)} with “{rule.contains}”"
            yield Finding(owner, f"{_named(owner)} logged {lines} {_lately(rule)}.", count)


def budget(rule: Rule) -> Iterator[Finding]:
    today = timezone.now().date()
    first, when = (today, "today") if rule.period == "day" else (today.replace(day=1), "this month")
    projects = [rule.project] if rule.project else list(Project.objects.all())
    costs = project_costs(rule.project, first, today)
    for project in projects:
        if (spent := costs[project.id].total_usd or 0) > (rule.threshold or 0):
            over = f"${spent:,.2f} {when}, over its budget of ${rule.threshold:,.2f}"
            yield Finding(project, f"{_named(project)} has spent {over}.", spent)


def _counted(rule: Rule, milestones: QuerySet[Milestone]) -> Iterator[tuple[Subject, int]]:
    recent = milestones.filter(
        _within(rule, "session") | _within(rule, "instance"), at__gte=_window_start(rule)
    )
    # By compute: a session that goes through several allocations is in no loop.
    often = recent.values_list("session_id", "instance_id", "compute_id").annotate(count=Count("*"))
    often = often.filter(count__gte=int(rule.threshold or 1)).order_by("count")
    counts = {session or instance: count for session, instance, _, count in often}
    subjects: list[Subject] = [
        *Session.objects.filter(id__in=counts),
        *Instance.objects.filter(id__in=counts).select_related("app"),
    ]
    return ((subject, counts[subject.id]) for subject in subjects)


def _within(rule: Rule, owner: str) -> Q:
    """The rows whose `session` or `instance` the rule covers."""
    present = Q(**{f"{owner}__isnull": False})
    if owner == "instance":
        return present & _app_filter(rule, "instance__app__")
    if rule.app:
        return Q(pk__in=[])
    return present & Q(session__project_id=rule.project_id) if rule.project_id else present


def _app_filter(rule: Rule, prefix: str) -> Q:
    wanted = {"project_id": rule.project_id, "name": rule.app}
    return Q(**{prefix + field: value for field, value in wanted.items() if value})


def _nodes() -> QuerySet[Node]:
    """One that has never connected is still being set up."""
    return Node.objects.filter(removed_at=None, last_seen_at__isnull=False).defer("status")


def _window_start(rule: Rule) -> datetime:
    return timezone.now() - timedelta(seconds=rule.window_seconds or 0)


def _lately(rule: Rule) -> str:
    seconds = rule.window_seconds or 0
    return f"in the last {seconds} s" if seconds % 60 else f"in the last {seconds // 60} min"


def _named(subject: Subject) -> str:
    of = f" of {subject.app}" if isinstance(subject, Instance) else ""
    return f"{type(subject).__name__} {subject}{of}"


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
