"""The end report: how a session or an instance ended, and the figures that explain it."""

from dataclasses import asdict
from typing import Any

from core import evidence
from core.evidence import Evidence
from core.models import Allocation, Instance, Session
from diagnostics.models import ToolCall
from diagnostics.reports.endings import Compute, End, children_killed, end_of, on_core_clock, previous_end_of
from diagnostics.reports.models import Activity
from diagnostics.usage import calls
from logs.catalog import MAIN_COMMAND
from telemetry import figures
from telemetry.figures import highest
from telemetry.models import Figures
from telemetry.observations import current_allocations

LAST_LINES = 100


def current_allocation(session: Session) -> Allocation | None:
    return current_allocations(session.allocations.select_related("node")).first()


def session_report(session: Session, *, operator: bool = True) -> dict[str, Any]:
    """It reads only what is stored, so it outlives the container. It holds no output, only a link to it."""
    allocation = current_allocation(session)
    report = _report(allocation, figures.stored([session]).get(session.id))
    if report["memory_limit_bytes"] is None and allocation:
        metered = Activity.objects.filter(session=session, compute_id=allocation.id)
        report["memory_limit_bytes"] = metered.values_list("limit_bytes", flat=True).first()
    last_calls = calls.latest(ToolCall.objects.filter(run__session=session), 1)
    return {
        "session_id": session.id,
        "name": session.name,
        "allocation_id": allocation and allocation.id,
        "provider_type": allocation and allocation.provider_type,
        **_with_ratio(report),
        "last_tool_call": last_calls[0]._asdict() if last_calls else None,
        "last_lines_url": f"{output_path(session, operator=operator)}?tail={LAST_LINES}",
    }


def stop_line_fields(instance: Instance) -> dict[str, Any]:
    """The report of the run that has just ended, flat, for a log line."""
    report = _with_ratio(_report(instance, None))
    end = report.pop("end") or {}
    del report["previous_end"], report["started_at"]
    fields = report | {name: end.get(name) for name in ("cause", "exit_code", "signal")}
    return {name: value for name, value in fields.items() if value is not None}


def output_path(session: Session, *, operator: bool) -> str:
    """An operator's route writes an audit entry before it gives a line."""
    owner = f"/core/v1/projects/{session.project_id}/sessions" if operator else "/v1/sandboxes"
    return f"{owner}/{session.id}/exec/{MAIN_COMMAND}/output"


def _report(compute: Compute | None, sampled: Figures | None) -> dict[str, Any]:
    facts = evidence.load(compute.evidence) if compute else Evidence()
    end = end_of(compute) if compute else None
    sampled_peak = sampled and sampled.peak_memory_bytes
    started_at = on_core_clock(compute, facts.started_at) if compute else None
    return {
        "end": _described(end),
        "evidence": end.evidence if end else [],
        "previous_end": _described(previous_end_of(compute) if compute else None),
        "started_at": started_at or (sampled and sampled.started_at),
        "restart_count": facts.restart_count,
        "peak_memory_bytes": highest(facts.peak_memory_bytes, sampled_peak),
        "peak_memory_inferred": facts.peak_inferred and (sampled_peak or 0) < (facts.peak_memory_bytes or 0),
        "memory_limit_bytes": facts.memory_limit_bytes or (sampled and sampled.memory_limit_bytes),
        # Only Docker tells of OOM kills.
        "children_oom_killed": None if facts.oom_killed is None else children_killed(facts, end),
        "cpu_throttling": _throttling(facts, sampled),
    }


def _described(end: End | None) -> dict[str, Any] | None:
    return asdict(end) if end else None


def _with_ratio(report: dict[str, Any]) -> dict[str, Any]:
    peak, limit = report["peak_memory_bytes"], report["memory_limit_bytes"]
    return report | {"peak_memory_ratio": peak / limit if peak is not None and limit else None}


def _throttling(*counted: Evidence | Figures | None) -> dict[str, float | None] | None:
    """From whichever counted longer. None without a CPU limit, when the kernel counts no periods."""
    latest = max(filter(None, counted), key=lambda each: each.cpu_periods or 0)
    if not latest.cpu_periods or latest.throttled_periods is None:
        return None
    return {"ratio": latest.throttled_periods / latest.cpu_periods, "seconds": latest.throttled_seconds}
