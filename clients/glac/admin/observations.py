from typing import Any, Literal, TypedDict

from glac.admin.checking import (
    BAD_OBSERVATION,
    Amount,
    Cores,
    Count,
    Id,
    Name,
    Positive,
    exact,
    rejecting,
    require,
)

KINDS = {"none": "none", "self_hosted": "self_hosted_connection", "openai_hosted": "managed_allocation"}


class RuntimeInstance(TypedDict):
    kind: Literal["managed_allocation", "self_hosted_connection", "none"]
    allocation_id: Id | None
    device_id: Id | None
    connection_generation: None


class Cpu(TypedDict):
    usage_seconds_total: Amount | None
    capacity_cores: Cores | None
    usage_cores: None
    utilization_ratio: Amount | None


class Space(TypedDict):
    usage_bytes: Count | None
    limit_bytes: Positive | None


class RuntimeObservation(TypedDict):
    id: Id
    object: Literal["agent.runtime_observation"]
    session_id: Id
    environment_id: Id | None
    mode: Literal["none", "self_hosted", "openai_hosted"]
    provider_type: Name | None
    instance: RuntimeInstance
    lifecycle_state: Literal["pending", "active", "sleeping", "transitioning", "stopped"] | None
    status: Literal["observed", "unsupported", "unavailable"]
    reason: (
        Literal[
            "runtime_mode_not_observable",
            "allocation_pending",
            "runtime_not_running",
            "source_not_configured",
            "sample_timeout",
            "sample_unavailable",
        ]
        | None
    )
    allocation_created_at: Count | None
    resolved_at: Count
    observed_at: Count | None
    started_at: Count | None
    cpu: Cpu | None
    memory: Space | None


class AdminRuntimeObservation(RuntimeObservation):
    disk: Space | None


class ObservationRow(TypedDict):
    project_id: Id
    observation: AdminRuntimeObservation


class _Page(TypedDict):
    object: Literal["list"]
    has_more: bool
    first_id: Id | None
    last_id: Id | None


class ObservationPage(_Page):
    data: list[ObservationRow]


class _UncheckedRow(TypedDict):
    project_id: Id
    observation: dict[str, Any]


class _UncheckedPage(_Page):
    data: list[_UncheckedRow]


def check_observation(answer: Any) -> RuntimeObservation:
    with rejecting(BAD_OBSERVATION):
        found = exact(answer, RuntimeObservation)
        require(found["id"] == found["session_id"], "its id is not its session's")
        _check_mode(found)
        _check_sample(found)
    return found


def check_page(answer: Any, limit: int) -> ObservationPage:
    page, ids = exact(answer, _UncheckedPage), []
    for row in page["data"]:
        fields = dict(row["observation"])
        require("disk" in fields, "a row has no `disk`")
        disk = fields.pop("disk")
        observation = check_observation(fields)
        if disk is not None:
            require(_has_value(exact(disk, Space)), "`disk` is empty")
            require(observation["status"] == "observed", "it has `disk` without a sample")
        ids.append(observation["id"])
    require(len(set(ids)) == len(ids) <= limit, "it has repeated or too many rows")
    ends = (ids[0], ids[-1]) if ids else (None, None)
    require((page["first_id"], page["last_id"]) == ends, "its first and last ids are not its rows'")
    require(ids or not page["has_more"], "it is empty, yet has more")
    return answer


def _check_mode(found: RuntimeObservation) -> None:
    mode, instance, status, reason = found["mode"], found["instance"], found["status"], found["reason"]
    hosted = mode == "openai_hosted"
    require((found["environment_id"] is None) == (mode == "none"), "`environment_id` does not fit its mode")
    require(instance["kind"] == KINDS[mode], "its instance does not fit its mode")
    require((found["lifecycle_state"] is not None) == hosted, "`lifecycle_state` does not fit its mode")
    require((status == "unsupported") != hosted, "its status does not fit its mode")
    require((reason is None) == (status == "observed"), "its reason does not fit its status")
    require((reason == "runtime_mode_not_observable") != hosted, "its reason does not fit its mode")
    if instance["allocation_id"] is None:
        absent = (instance["device_id"], found["allocation_created_at"])
        require(status != "observed" and absent == (None, None), "it has no allocation")
    require(hosted or not (instance["allocation_id"] or found["provider_type"]), "it is not hosted")


def _check_sample(found: RuntimeObservation) -> None:
    if found["status"] == "observed":
        require(
            found["observed_at"] is not None and found["provider_type"], "its sample has no time or source"
        )
    else:
        sample = (found["observed_at"], found["started_at"], found["cpu"], found["memory"])
        require(sample == (None,) * 4, "it has a sample, but is not `observed`")
    require(all(_has_value(part) for part in (found["cpu"], found["memory"]) if part), "a part is empty")
    times = [at for at in (found["started_at"], found["observed_at"], found["resolved_at"]) if at is not None]
    created = found["allocation_created_at"] or 0
    require(times == sorted(times) and created <= found["resolved_at"], "its times are out of order")


def _has_value(part: Any) -> bool:
    return any(value is not None for value in part.values())
