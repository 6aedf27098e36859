"""Checks responses as a strict client does: exact keys, types, and every rule that ties fields together."""

import math
import re
from datetime import datetime
from itertools import pairwise

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
OBSERVATION = """id object session_id environment_id mode provider_type instance lifecycle_state status reason
    allocation_created_at resolved_at observed_at started_at cpu memory"""
BUCKET = "start end first_observed_at last_observed_at observation_count observed_count unavailable_count"
NODE = """id name provider core_url online provider_ready cpu_count available_memory_bytes
    available_disk_bytes running snapshots max_active max_retained active reserved retained cleanup_pending
    created_at last_seen_at enrollment_id rollout host history"""
UNAVAILABLE = "allocation_pending runtime_not_running source_not_configured sample_timeout sample_unavailable"


def exact(value, names):
    assert set(value) == set(names.split())


def whole(value, least=0):
    return type(value) is int and least <= value < 2**53


def amount(value):
    return type(value) in (int, float) and math.isfinite(value) and value >= 0


def accepted(response):
    assert response.status_code == 200, response.content
    assert response.headers["Cache-Control"] == "no-store"
    return response.json()


def refusal(response):
    """The status and code of an error in the envelope."""
    assert response.headers["Cache-Control"] == "no-store"
    exact(response.json(), "error")
    exact(response.json()["error"], "message type code param")
    return response.status_code, response.json()["error"]["code"]


def check_bytes(value):
    usage, limit = value["usage_bytes"], value["limit_bytes"]
    assert (usage, limit) != (None, None)
    assert usage is None or whole(usage)
    assert limit is None or whole(limit, 1)


def check_observation(row, *, listed=False):
    exact(row, OBSERVATION + (" disk" if listed else ""))
    instance = row["instance"]
    exact(instance, "kind allocation_id device_id connection_generation")
    assert row["object"] == "agent.runtime_observation"
    assert UUID.fullmatch(row["id"]) and row["id"] == row["session_id"]
    assert (row["environment_id"] is None) == (row["mode"] == "none")
    assert instance["connection_generation"] is None
    assert whole(row["resolved_at"])
    assert (instance["allocation_id"] is None) == (row["allocation_created_at"] is None)
    assert (row["allocation_created_at"] or 0) <= row["resolved_at"]
    if row["mode"] == "openai_hosted":
        assert instance["kind"] == "managed_allocation"
        assert row["lifecycle_state"] in ("pending", "active", "sleeping", "transitioning", "stopped")
        assert row["status"] in ("observed", "unavailable")
    else:
        assert instance["kind"] == {"none": "none", "self_hosted": "self_hosted_connection"}[row["mode"]]
        assert (row["status"], row["reason"]) == ("unsupported", "runtime_mode_not_observable")
        assert row["lifecycle_state"] is row["provider_type"] is instance["allocation_id"] is None
    if row["status"] != "observed":
        assert row["status"] == "unsupported" or row["reason"] in UNAVAILABLE.split()
        assert all(row.get(name) is None for name in ("observed_at", "started_at", "cpu", "memory", "disk"))
        return row
    assert row["reason"] is None and row["provider_type"] and UUID.fullmatch(instance["allocation_id"])
    assert whole(row["started_at"]) and whole(row["observed_at"])
    assert row["started_at"] <= row["observed_at"] <= row["resolved_at"]
    if (cpu := row["cpu"]) is not None:
        exact(cpu, "usage_seconds_total capacity_cores usage_cores utilization_ratio")
        given = [value for value in cpu.values() if value is not None]
        assert given and all(map(amount, given))
        assert cpu["usage_cores"] is None and cpu["capacity_cores"] != 0
    for space in (row["memory"], row.get("disk")):
        if space is not None:
            exact(space, "usage_bytes limit_bytes")
            check_bytes(space)
    return row


def observation(response):
    return check_observation(accepted(response))


def observations(response):
    page = accepted(response)
    exact(page, "object data has_more first_id last_id")
    assert page["object"] == "list" and type(page["has_more"]) is bool
    for row in page["data"]:
        exact(row, "project_id observation")
        assert UUID.fullmatch(row["project_id"])
        check_observation(row["observation"], listed=True)
    ids = [row["observation"]["id"] for row in page["data"]]
    assert len(set(ids)) == len(ids)
    assert [page["first_id"], page["last_id"]] == ([ids[0], ids[-1]] if ids else [None, None])
    return page


def history(response, max_points=120):
    body = accepted(response)
    exact(
        body,
        "object source session_id requested_range resolution_seconds generated_at coverage series "
        "token_usage",
    )
    assert (body["object"], body["source"]) == ("agent.runtime_history", "durable")
    exact(body["requested_range"], "start end")
    start, end = body["requested_range"]["start"], body["requested_range"]["end"]
    width, now, coverage = body["resolution_seconds"], body["generated_at"], body["coverage"]
    exact(
        coverage, "retained_start first_sample_at last_sample_at sample_count expected_sample_count buckets"
    )
    assert start <= coverage["retained_start"] <= min(end, now)
    assert whole(coverage["expected_sample_count"])

    def check_array(points, keys, first, last):
        assert len(points) <= max_points
        assert all(earlier["end"] <= later["start"] for earlier, later in pairwise(points))
        for point in points:
            exact(point, keys)
            assert all(whole(point[name]) for name in keys.split() if name not in ("cpu", "memory"))
            assert (point["start"] - start) % width == 0 and point["end"] == min(point["start"] + width, end)
            assert max(point["start"], coverage["retained_start"]) <= point[first] <= point[last]
            assert point[last] < point["end"] and point[last] <= now
            if "observed_count" in point:
                assert point["observed_count"] + point["unavailable_count"] == point["observation_count"] > 0

    buckets = coverage["buckets"]
    check_array(buckets, BUCKET, "first_observed_at", "last_observed_at")
    check_array(body["token_usage"], "start end sampled_at input_tokens output_tokens", *["sampled_at"] * 2)
    assert coverage["sample_count"] == sum(bucket["observation_count"] for bucket in buckets)
    assert coverage["first_sample_at"] == (buckets[0]["first_observed_at"] if buckets else None)
    assert coverage["last_sample_at"] == (buckets[-1]["last_observed_at"] if buckets else None)
    assert len({series["allocation_id"] for series in body["series"]}) == len(body["series"]) <= 64
    assert len(buckets) + sum(len(series["points"]) for series in body["series"]) <= 10_000
    for series in body["series"]:
        exact(series, "environment_id allocation_id started_at provider_type points")
        exact(series["started_at"], "seconds nanoseconds")
        assert UUID.fullmatch(series["environment_id"]) and UUID.fullmatch(series["allocation_id"])
        assert whole(series["started_at"]["seconds"]) and series["started_at"]["nanoseconds"] in range(10**9)
        check_array(series["points"], BUCKET + " cpu memory", "first_observed_at", "last_observed_at")
        for point in series["points"]:
            assert point["first_observed_at"] >= series["started_at"]["seconds"]
            check_point(point)
    return body


def check_point(point):
    if (cpu := point["cpu"]) is not None:
        exact(cpu, "contributor_count utilization_ratio capacity_cores")
        given = [value for value in (cpu["utilization_ratio"], cpu["capacity_cores"]) if value is not None]
        assert given and all(map(amount, given)) and cpu["capacity_cores"] != 0
        assert 1 <= cpu["contributor_count"] <= point["observed_count"]
    if (memory := point["memory"]) is not None:
        exact(memory, "contributor_count usage_bytes limit_bytes")
        check_bytes(memory)
        assert 1 <= memory["contributor_count"] <= point["observed_count"]


def node_detail(response):
    body = accepted(response)
    exact(body, NODE + ("" if body["provider_ready"] else " diagnostic"))
    exact(
        body["host"],
        "effective_cpu_cores cpu_utilization total_memory_bytes available_memory_bytes "
        "available_disk_bytes observed_at",
    )
    exact(body["history"], "resolution_seconds points")
    width, starts = body["history"]["resolution_seconds"], []
    for point in body["history"]["points"]:
        exact(point, "start cpu_utilization_max memory_used_bytes_max available_disk_bytes_min")
        assert point["start"].endswith("Z")
        starts.append(datetime.fromisoformat(point["start"]).timestamp())
    assert starts[0] % width == 0 and all(later - earlier == width for earlier, later in pairwise(starts))
    return body
