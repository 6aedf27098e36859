"""Tells Core of containers as a node does."""

from datetime import UTC, datetime

from core import discovery
from core.evidence import Evidence
from core.models import Allocation, Instance
from core.sightings import Sighting
from tests.telemetry.rig import T0


def stamp(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC).isoformat().replace("+00:00", "Z")


def sight(node, name="box", *, started=0, finished=None, state=None, app=None, **facts):
    """Times count from T0. It is in the project `acme`. Returns its allocation or instance."""
    facts = {"oom_killed": False, "end_witnessed": finished is not None} | facts
    evidence = Evidence(started_at=T0 + started, finished_at=finished and T0 + finished, **facts)
    labels = {"sandscope.project": "acme"} | ({"sandscope.app": app} if app else {})
    state = state or ("running" if finished is None else "stopped")
    seen = Sighting(native_id=f"id-{name}", name=name, state=state, labels=labels, evidence=evidence)
    [verdict] = discovery.apply("docker", node, [seen])
    return (Instance if app else Allocation).objects.get(id=verdict.id)
