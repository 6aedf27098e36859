"""Merges reports into the stored runs, receipts and tool calls, so that a repeat changes nothing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Model

from core.errors import Forbidden, NotFound
from core.models import Key, Session
from diagnostics.models import AgentConfig, Receipt, Run, ToolCall
from diagnostics.usage import prices, rollups
from diagnostics.usage.reports import CallReport, ReceiptReport, RunReport, Usage

NO_USAGE = dict.fromkeys([*asdict(Usage()), "estimated_usd"])
PICODOLLAR = Decimal("1e-12")


class Rows[M: Model]:
    """Rows of one model by their natural key, which knows those that are new or were changed."""

    def __init__(self, model: type[M], key: tuple[str, str], **candidates: Any) -> None:
        self.model = model
        self.fields = [field.attname for field in model._meta.fields if not field.primary_key]
        stored = list(model._default_manager.filter(**candidates))
        self.by_key = {tuple(getattr(row, name) for name in key): row for row in stored}
        self.before = {row.pk: self._values(row) for row in stored}

    def _values(self, row: M) -> list[Any]:
        return [getattr(row, name) for name in self.fields]

    def new(self) -> list[M]:
        return [row for row in self.by_key.values() if row.pk not in self.before]

    def changed(self) -> list[M]:
        stored = (row for row in self.by_key.values() if row.pk in self.before)
        return [row for row in stored if self._values(row) != self.before[row.pk]]

    def save(self, rows: list[M]) -> None:
        self.model._default_manager.bulk_create(
            rows, update_conflicts=True, unique_fields=["pk"], update_fields=self.fields, batch_size=2000
        )


@transaction.atomic
def record(key: Key, reports: Sequence[RunReport]) -> int:
    """Stores what the key's user reports, and returns how many of the runs are new."""
    rollups.lock(key.project_id)
    # Under the lock, which deleting a session also takes.
    named = {report.session_id for report in reports if report.session_id}
    if Session.objects.filter(project_id=key.project_id, id__in=named).count() < len(named):
        raise NotFound("sessionId: This project has no such session.", param="sessionId")
    mine = {"project_id": key.project_id, "user_id": key.user_id}
    runs = Rows(Run, ("external_id", "origin"), external_id__in={report.id for report in reports}, **mine)
    sessions = {run.session_id for run in runs.by_key.values()}
    pairs = [(_merge_run(runs, report, key), report) for report in reports]
    new_runs, changed_runs = runs.new(), runs.changed()
    runs.save(new_runs)

    receipts = Rows(Receipt, ("run_id", "external_id"), **_named(pairs, "receipts"))
    for run, report in pairs:
        for receipt in report.receipts:
            _merge_receipt(receipts, run, receipt)
    new_receipts, changed_receipts = receipts.new(), receipts.changed()
    for row in new_receipts + changed_receipts:
        unpriced = row.input_tokens is not None and row.cost_usd is None
        row.estimated_usd = prices.estimate(row) if unpriced else None

    rollups.count(-1, runs=_ids(changed_runs), receipts=_ids(changed_receipts))
    runs.save(changed_runs)
    receipts.save(new_receipts + changed_receipts)
    rollups.count(+1, runs=_ids(changed_runs), receipts=_ids(new_receipts + changed_receipts))
    if changed_runs or new_receipts or changed_receipts:
        rollups.measure_sessions(sessions | {run.session_id for run, _ in pairs})

    calls = Rows(ToolCall, ("run_id", "external_id"), **_named(pairs, "calls"))
    for run, report in pairs:
        for call in report.calls:
            _merge_call(calls, run, receipts.by_key.get((run.pk, call.receipt_id)), call)
    calls.save(calls.new() + calls.changed())

    agents = {run.agent_id for run in new_runs + changed_runs}
    AgentConfig.objects.bulk_create(
        [AgentConfig(project_id=key.project_id, agent_id=agent) for agent in agents], ignore_conflicts=True
    )
    return len(new_runs)


def mark_repeats(project_id: UUID, spans: Collection[tuple[str, str]]) -> None:
    """Takes out the usage of these spans, by trace and span id. Call it under the project's lock."""
    candidates = Receipt.objects.filter(
        run__project_id=project_id,
        run__external_id__in={trace_id for trace_id, _ in spans},
        external_id__in={span_id for _, span_id in spans},
        repeats=False,
    ).exclude(run__origin="")
    rows = candidates.values_list("run__external_id", "external_id", "id", "run__session_id")
    if sessions := {id: session for trace_id, span_id, id, session in rows if (trace_id, span_id) in spans}:
        rollups.count(-1, receipts=sessions.keys())
        Receipt.objects.filter(id__in=sessions).update(repeats=True, **NO_USAGE)
        rollups.measure_sessions(sessions.values())


@transaction.atomic
def move_runs(source: Session, target: Session | None) -> None:
    """Gives one session's runs to another. With no target, they still count in their project's totals."""
    rollups.lock(source.project_id)
    if not (ids := list(source.runs.values_list("id", flat=True))):
        return
    rollups.count(-1, runs=ids)
    moved = Run.objects.filter(id__in=ids)
    if target and target.project_id != source.project_id:
        rollups.lock(target.project_id)
        # Ids are unique only within a project, so these must not meet the ids that the other one has.
        moved.update(project_id=target.project_id, origin=f"moved:{source.id}")
        for model in (Receipt, ToolCall):
            model.objects.filter(run_id__in=ids).update(project_id=target.project_id)
    moved.update(session=target)
    rollups.count(+1, runs=ids)
    rollups.measure_sessions([source.id, target.id if target else None])


def _ids(rows: Iterable[Model]) -> list[int]:
    return [row.pk for row in rows]


def _named(pairs: list[tuple[Run, RunReport]], part: str) -> dict[str, Any]:
    """A filter for the stored receipts or calls that these reports may speak of."""
    return {
        "run_id__in": {run.pk for run, _ in pairs},
        "external_id__in": {item.id for _, report in pairs for item in getattr(report, part)},
    }


def _merge_run(runs: Rows[Run], report: RunReport, key: Key) -> Run:
    run = runs.by_key.get((report.id, report.origin))
    if run is None:
        run = runs.by_key[report.id, report.origin] = Run(
            project_id=key.project_id,
            user_id=key.user_id,
            external_id=report.id,
            origin=report.origin,
            agent_id=report.agent_id,
            started_at=report.started_at,
        )
    elif key.session_id and run.session_id != key.session_id:
        raise Forbidden("A session's token can only write that session's runs.", param="id")
    if not report.origin:
        run.agent_id, run.started_at = report.agent_id, report.started_at
    else:
        # Pieces come in any order. The outermost agent is the one that began first.
        run.started_at = min(run.started_at, report.started_at)
        if report.names_agent and (run.agent_named_at is None or report.started_at < run.agent_named_at):
            run.agent_id, run.agent_named_at = report.agent_id, report.started_at
    run.session_id = report.session_id or run.session_id
    run.parent_id = report.parent_id or run.parent_id
    return run


def _merge_receipt(receipts: Rows[Receipt], run: Run, report: ReceiptReport) -> None:
    receipt = receipts.by_key.get((run.pk, report.id))
    if receipt is None:
        receipt = Receipt(project_id=run.project_id, run_id=run.pk, external_id=report.id)
        receipts.by_key[run.pk, report.id] = receipt
    receipt.at, receipt.provider, receipt.model = report.at, report.provider, report.model
    receipt.status = report.status or receipt.status
    if report.usage and not receipt.repeats:
        cost = (
            receipt.cost_usd if report.usage.cost_usd is None else report.usage.cost_usd.quantize(PICODOLLAR)
        )
        vars(receipt).update(vars(report.usage), cost_usd=cost)


def _merge_call(calls: Rows[ToolCall], run: Run, receipt: Receipt | None, report: CallReport) -> None:
    call = calls.by_key.get((run.pk, report.id))
    if call is None:
        call = calls.by_key[run.pk, report.id] = ToolCall(
            project_id=run.project_id,
            user_id=run.user_id,
            run_id=run.pk,
            external_id=report.id,
            at=receipt.at if receipt else run.started_at,
        )
    call.receipt_id = receipt.pk if receipt else None
    call.tool_name = report.tool_name
    call.at = report.at or call.at
    call.status = report.status or call.status
    if report.duration_ms is not None:
        call.duration_ms = report.duration_ms
