"""Making, changing and removing rules. The values come from `schemas.RuleSerializer`."""

from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from core import audit
from core.audit import Actor
from core.errors import Conflict, Invalid
from core.models import Project
from diagnostics.alerts import evaluation
from diagnostics.alerts.kinds import KINDS
from diagnostics.alerts.models import Rule

# For each project, and for the rules that cover all. Every one is evaluated every few seconds.
MAX_RULES = 100
COMMON_SETTINGS = ("name", "enabled")


def rules_for(project: Project | None) -> QuerySet[Rule]:
    """Those that can raise an alert in the project. With none given, all."""
    if project is None:
        return Rule.objects.all()
    node_kinds = [name for name, kind in KINDS.items() if kind.operator_only]
    shared = Q(project=None) if project.name == Project.DEFAULT else Q(project=None) & ~Q(kind__in=node_kinds)
    return Rule.objects.filter(Q(project=project) | shared)


@transaction.atomic
def create_rule(project: Project | None, given: dict[str, Any], *, actor: Actor) -> Rule:
    """With no project, it covers all of them."""
    kind = KINDS[given["kind"]]
    if kind.operator_only and project:
        raise Invalid(
            "Nodes belong to no project, so only the operator's rules can watch them.", param="kind"
        )
    if Rule.objects.filter(project=project).count() >= MAX_RULES:
        raise Conflict(f"There may be at most {MAX_RULES} rules.", code="limit_reached")
    rule = Rule(project=project, kind=given["kind"], name=kind.label, **kind.defaults)
    _apply(rule, given)
    audit.record(actor, "alert_rule.created", rule)
    return rule


@transaction.atomic
def update_rule(rule: Rule, changes: dict[str, Any], *, actor: Actor) -> None:
    rule.refresh_from_db(from_queryset=Rule.objects.select_for_update())
    _apply(rule, changes)
    if not rule.enabled:
        evaluation.close_all(rule)
    audit.record(actor, "alert_rule.updated", rule)


@transaction.atomic
def remove_rule(rule: Rule, *, actor: Actor) -> None:
    Rule.objects.select_for_update().filter(id=rule.id).exists()
    evaluation.close_all(rule)
    audit.record(actor, "alert_rule.removed", rule)
    rule.delete()


def _apply(rule: Rule, given: dict[str, Any]) -> None:
    kind = KINDS[rule.kind]
    for name, value in given.items():
        if name in kind.defaults or name in COMMON_SETTINGS:
            setattr(rule, name, value)
        elif name == "kind" and value != rule.kind:
            raise Invalid("A rule's kind cannot change. Make another rule.", param=name)
        elif name != "kind" and value not in (None, ""):
            takes = ", ".join(kind.defaults)
            raise Invalid(f"A {rule.kind} rule has no {name}. It takes {takes}.", param=name)
    for name in kind.defaults:
        if name != "app" and getattr(rule, name) in (None, ""):
            raise Invalid(f"A {rule.kind} rule needs {name}.", param=name)
    threshold = rule.threshold or 0
    if kind.unit == "ratio" and not 0 < threshold <= 1:
        raise Invalid("The threshold is a share above 0 and up to 1, so 90% is 0.9.", param="threshold")
    if kind.unit == "count" and (threshold < 1 or threshold % 1):
        raise Invalid("The threshold is a whole number, at least 1.", param="threshold")
    rule.save()
