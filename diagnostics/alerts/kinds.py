"""The kinds of rule: what each watches, which settings it takes, and their defaults."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from diagnostics.alerts import conditions
from diagnostics.alerts.conditions import Finding
from diagnostics.alerts.models import Rule


@dataclass(frozen=True)
class Kind:
    label: str
    find: Callable[[Rule], Iterator[Finding]]
    # What the threshold is: `ratio` (0 to 1), `count` or `usd`. Empty if it has none.
    unit: str
    # The settings that it takes. None marks one that must be given.
    defaults: dict[str, Any]
    # Only a rule for all projects may watch nodes.
    operator_only: bool = False


KINDS = {
    "memory_high": Kind(
        "Memory near its limit",
        conditions.memory_high,
        "ratio",
        {"threshold": 0.9, "hold_seconds": 120, "app": ""},
    ),
    "oom_kill": Kind(
        "OOM kill",
        conditions.oom_kill,
        "count",
        {"threshold": 1, "hold_seconds": 0, "window_seconds": 900, "app": ""},
    ),
    "restart_loop": Kind(
        "Restart loop",
        conditions.restart_loop,
        "count",
        {"threshold": 3, "hold_seconds": 0, "window_seconds": 600, "app": ""},
    ),
    "node_offline": Kind(
        "Node offline", conditions.node_offline, "", {"hold_seconds": 60}, operator_only=True
    ),
    "node_disk": Kind(
        "Node low on disk",
        conditions.node_disk,
        "ratio",
        {"threshold": 0.9, "hold_seconds": 300},
        operator_only=True,
    ),
    "error_rate": Kind(
        "High 5xx rate",
        conditions.error_rate,
        "ratio",
        {"threshold": 0.05, "hold_seconds": 120, "window_seconds": 300, "app": ""},
    ),
    "log_match": Kind(
        "Log match",
        conditions.log_match,
        "count",
        {"contains": None, "threshold": 1, "hold_seconds": 0, "window_seconds": 300, "app": ""},
    ),
    "budget": Kind(
        "Spend over budget",
        conditions.budget,
        "usd",
        {"threshold": None, "hold_seconds": 0, "period": "month"},
    ),
}
