"""Moves alerts from pending to firing to resolved, with one event at each of the last two steps."""

import logging
from datetime import datetime, timedelta
from uuid import UUID

from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from core import events
from core.models import App, Instance, Node, Project
from core.projects import default_project
from diagnostics.alerts.conditions import Finding
from diagnostics.alerts.kinds import KINDS
from diagnostics.alerts.models import Alert, Rule
from diagnostics.alerts.schemas import AlertSerializer

logger = logging.getLogger(__name__)

# A condition must stay away for the rule's hold time, up to this, so that one on the edge does not flap.
LONGEST_CALM_SECONDS = 60
RETENTION = timedelta(days=90)


def alerts_for(project: Project | None = None, *, state: str | None = None) -> QuerySet[Alert]:
    """Without a state, those that have fired."""
    alerts = Alert.objects.filter(project=project) if project else Alert.objects.all()
    return alerts.filter(state=state) if state else alerts.exclude(state=Alert.State.PENDING)


def evaluate_all() -> None:
    for rule_id in Rule.objects.filter(enabled=True).values_list("id", flat=True):
        try:
            evaluate(rule_id)
        except Exception as error:
            said = "Alert rule %s could not be evaluated (%s)."
            logger.error(said, rule_id, type(error).__name__, exc_info=not isinstance(error, DatabaseError))


@transaction.atomic
def evaluate(rule_id: UUID) -> None:
    """The rule's lock and this one transaction make each event happen once, however many workers run."""
    rule = Rule.objects.select_for_update(skip_locked=True).filter(id=rule_id, enabled=True).first()
    if rule is None:
        return
    found = {finding.subject.id: finding for finding in KINDS[rule.kind].find(rule)}
    now, known = timezone.now(), {alert.subject_id: alert for alert in rule.alerts.filter(resolved_at=None)}
    for subject_id, finding in found.items():
        if finding.message is not None:
            alert = known.pop(subject_id) if subject_id in known else _opened(rule, finding)
            _hold(rule, alert, finding, now)
    for subject_id, alert in known.items():
        if alert.state == Alert.State.PENDING:
            alert.delete()
        elif subject_id not in found:
            _calm(rule, alert, now)


def close_all(rule: Rule) -> None:
    """For a rule that is switched off or removed."""
    rule.alerts.filter(state=Alert.State.PENDING).delete()
    for alert in rule.alerts.filter(state=Alert.State.FIRING):
        _resolve(alert, timezone.now())


def expire() -> None:
    Alert.objects.filter(resolved_at__lt=timezone.now() - RETENTION).delete()


def _opened(rule: Rule, finding: Finding) -> Alert:
    subject = finding.subject
    owner = subject.app if isinstance(subject, Instance) else subject
    if isinstance(owner, Node | Project):
        project_id = default_project().id if isinstance(owner, Node) else owner.id
    else:
        project_id = owner.project_id
    return Alert(
        rule=rule,
        rule_name=rule.name,
        kind=rule.kind,
        project_id=project_id,
        subject_type=type(subject).__name__.lower(),
        subject_id=subject.id,
        subject_name=str(subject),
        app=owner.name if isinstance(owner, App) else "",
    )


def _hold(rule: Rule, alert: Alert, finding: Finding, now: datetime) -> None:
    changed = (alert.message, alert.cleared_at) != (finding.message, None)
    alert.message, alert.value, alert.cleared_at = finding.message or "", finding.value, None
    alert.created_at = min(alert.created_at, now)
    if alert.state == Alert.State.PENDING and (now - alert.created_at).total_seconds() >= rule.hold_seconds:
        alert.state, alert.fired_at = Alert.State.FIRING, now
        _announce(alert, "alert.fired", alert.message)
    elif changed:
        alert.save()


def _calm(rule: Rule, alert: Alert, now: datetime) -> None:
    if (now - (alert.cleared_at or now)).total_seconds() >= min(rule.hold_seconds, LONGEST_CALM_SECONDS):
        _resolve(alert, now)
    elif alert.cleared_at is None:
        alert.cleared_at = now
        alert.save()


def _resolve(alert: Alert, now: datetime) -> None:
    alert.state, alert.resolved_at = Alert.State.RESOLVED, now
    _announce(alert, "alert.resolved", f"Resolved: {alert.message}")


def _announce(alert: Alert, type: str, message: str) -> None:
    alert.save()
    events.emit(alert.project, type, {**AlertSerializer(alert).data, "message": message})
