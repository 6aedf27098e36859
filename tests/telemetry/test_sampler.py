import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from core import applications, projects, sessions
from core.audit import SYSTEM
from core.models import Allocation, Instance, Session
from core.site.celery import app as celery
from telemetry import charts, sampler, samples, tasks
from telemetry.models import InstanceFigures, RecentSample, SampleBlock, SessionFigures
from telemetry.receivers import sessions_with_samples
from telemetry.samples import Sample
from telemetry.signals import swept
from tests.telemetry.rig import MIB, T0, history_of

DAY = 86400


def sample_times(session):
    runs = samples.read(session, 0, 2**50).values()
    return sorted(sample.resolved_ms // 1000 - T0 for run in runs for sample in run)


def in_thread(function):
    def run():
        try:
            return function()
        finally:
            connection.close()

    return run


def test_after_ten_missed_intervals_one_sweep_follows_and_nothing_is_backfilled(fleet, session):
    allocation = fleet.allocate(session)
    fleet.sample(0, allocation)
    fleet.at(330)
    fleet.report(allocation)
    assert [sampler.sweep() for _ in range(10)] == [True] + [False] * 9
    assert sample_times(session) == [0, 330]
    drawn = charts.session_chart(session, T0, T0 + 331).points
    assert [point.memory_bytes for point in drawn] == [100 * MIB, None, 100 * MIB]
    assert celery.conf.beat_schedule[tasks.sweep.name]["options"]["expires"] == 30


@pytest.mark.django_db(transaction=True)
def test_a_sweep_excludes_another_and_outlives_the_deletion_of_what_it_read(fleet, project, monkeypatch):
    kept, doomed = sessions.create_session(project), sessions.create_session(project)
    has_read, may_store, observe = threading.Event(), threading.Event(), sampler.observe

    def observe_and_wait(*arguments, **options):
        found = observe(*arguments, **options)
        has_read.set()
        assert may_store.wait(60)
        return found

    monkeypatch.setattr(sampler, "observe", observe_and_wait)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(in_thread(sampler.sweep))
        assert has_read.wait(60)
        fleet.at(60)
        second = sampler.sweep()
        sessions.delete_session(doomed, actor=SYSTEM)
        may_store.set()
        assert (first.result(), second) == (True, False)
    assert RecentSample.objects.get().session_id == kept.id


def test_an_ended_session_is_sampled_once_more_and_again_only_if_something_changes(fleet, project, session):
    sessions.create_session(project, mode="self_hosted")
    allocation = fleet.allocate(session)
    fleet.sample(0, allocation)
    sessions.set_allocation_state(allocation, "released")
    fleet.sample(30)
    fleet.sample(60)
    Session.objects.update(input_tokens=5, output_tokens=1)
    fleet.sample(90)
    fleet.sample(120)
    fleet.allocate(session)
    fleet.sample(150)
    assert sample_times(session) == [0, 30, 90, 150]
    figures = SessionFigures.objects.get()
    assert (figures.memory_bytes, figures.peak_memory_bytes) == (None, 100 * MIB)


def test_instances_are_read_with_sessions_and_their_readings_are_announced(fleet, app, session, node):
    instance = Instance.objects.create(app=app, node=node, provider_type="docker", native_id="a" * 64)
    fleet.allocate(session)
    heard = []

    def listen(instances, **_):
        heard.append(
            [(step.owner.app_id, step.figures.cpu_cores, step.figures.memory_bytes) for step in instances]
        )

    swept.connect(listen)
    fleet.sample(0, instance, cpu_seconds=0)
    fleet.sample(30, instance, cpu_seconds=45)
    assert InstanceFigures.objects.get().cpu_ratio == 0.75
    applications.set_instance_state(instance, "stopped")
    fleet.sample(60)
    fleet.sample(90)
    assert heard == [[(app.id, None, 100 * MIB)], [(app.id, 1.5, 100 * MIB)], [(app.id, None, None)], []]
    assert [(len(read.targets), read.sampling) for read in fleet.reads] == [(2, True)] * 2 + [(1, True)] * 2


def test_a_failing_receiver_does_not_cost_the_samples(fleet, session):
    def fail(**_):
        connection.cursor().execute("SELECT 1 / 0")

    swept.connect(fail)
    try:
        fleet.sample(0)
    finally:
        swept.disconnect(fail)
    assert sample_times(session) == [0]


def test_packing_changes_no_answer_and_a_week_later_nothing_is_left(fleet, operator, session):
    allocation = fleet.allocate(session)
    for index in range(4):
        fleet.sample(1300 * index, allocation, cpu_seconds=7.5 * index**2)
    before = history_of(operator, session)
    tasks.pack_and_expire()
    assert (RecentSample.objects.count(), SampleBlock.objects.count()) == (0, 1)
    assert history_of(operator, session) == before

    for second, held in [(7 * DAY + 3899, [session.id]), (7 * DAY + 3901, [])]:
        fleet.at(second)
        tasks.pack_and_expire()
        assert sessions_with_samples(Session.objects.all()) == held


@pytest.mark.django_db(transaction=True)
def test_the_tables_stop_growing_once_a_week_is_stored(fleet, project):
    owners = [sessions.create_session(project).id for _ in range(20)]
    sizes = []
    for day in range(0, 32, 2):
        moments = [(T0 + day * DAY + 30 * index) * 1000 for index in range(40)]
        samples.append((id, None, Sample(at, memory_bytes=at**2 % 10**9)) for id in owners for at in moments)
        fleet.at(day * DAY + 7200)
        tasks.pack_and_expire()
        with connection.cursor() as cursor:
            # What autovacuum does by itself, a minute later.
            cursor.execute("VACUUM telemetry_recentsample, telemetry_sampleblock")
            cursor.execute(
                "SELECT pg_table_size('telemetry_recentsample') + pg_table_size('telemetry_sampleblock')"
            )
            sizes.append(cursor.fetchone()[0])
    assert SampleBlock.objects.count() == 4 * 20
    assert max(sizes[8:]) <= max(sizes[:8])


def test_registering_a_discovered_container_moves_its_samples(fleet, operator, project, session):
    found = sessions.create_session(project, discovered=True)
    allocation = fleet.allocate(found)
    Allocation.objects.update(discovered=True)
    fleet.sample(0, allocation, cpu_seconds=0)
    fleet.sample(3700, allocation, cpu_seconds=3700)
    samples.pack()
    fleet.sample(3730, allocation, cpu_seconds=3730)
    sessions.register_allocation(
        session, provider_type="docker", native_id=allocation.native_id, state="running"
    )
    fleet.sample(3760, allocation, cpu_seconds=3760)

    [series] = history_of(operator, session, max_points=1000)["series"]
    assert [point["cpu"]["utilization_ratio"] for point in series["points"]] == [None, 0.5, 0.5, 0.5]


def test_samples_go_with_their_project(fleet, project, session):
    fleet.sample(0)
    samples.block_of(session.id, None, [Sample(1)]).save()
    projects.delete_project(project, actor=SYSTEM)
    assert not any(model.objects.exists() for model in (RecentSample, SampleBlock, SessionFigures))
