import secrets

import pyarrow.parquet as pq
import pytest
from django.core.files.storage import FileSystemStorage
from django.db import connection

from core import applications, sessions
from core.audit import SYSTEM
from core.models import Allocation, Plan, Session
from core.signals import sessions_expiring
from logs import (
    archive,
    catalog,
    compaction,
    due,
    ingest,
    pieces,
    query,
    retention,
    sequence,
    sql,
    tasks,
    vacuum,
)
from logs.models import Batch, Block, Log, StoredFile
from tests.logs.lines import LOG, at, messages, read, write

pytestmark = pytest.mark.usefixtures("app", "files")


def numbered(*numbers):
    return [{"ts": at(n), "message": f"line {n}"} for n in numbers]


def in_files(files):
    return sorted(text for file in files() for text in pq.read_table(file)["message"].to_pylist())


def seal(clock):
    clock(minutes=61)
    tasks.compact_logs()
    tasks.age_logs()


def test_batches_become_a_block_and_then_a_parquet_file(member, clock, files):
    for n in (3, 1, 2):
        write(member, numbered(n))
    before = read(member)
    tasks.compact_logs()
    assert Batch.objects.count() == 3
    clock(minutes=6)
    tasks.compact_logs()
    assert (Batch.objects.count(), Block.objects.count(), files()) == (0, 1, [])
    seal(clock)
    assert bytes(Block.objects.get().data) == b""
    assert in_files(files) == ["line 1", "line 2", "line 3"]
    assert {"seq", "received"} < set(pq.read_schema(files()[0]).names)
    assert read(member) == before


def test_a_burst_is_compacted_once_it_ends(member, app, clock):
    write(member, ["x"] * due.ENOUGH_LINES)
    assert due.to_compact() == []
    clock(seconds=3)
    assert due.to_compact() == [app.log.id]


def test_a_trickle_leaves_few_blocks(app, monkeypatch):
    monkeypatch.setattr(compaction, "TINY_BYTES", 0)
    for _ in range(30):
        ingest.append(app.log, [{"message": "x" * 1000}] * 20)
        compaction.compact(app.log.id)
    assert Block.objects.count() <= 5
    assert query.count(app.log) == 600


def test_deletion_hides_at_once_and_then_removes_the_bytes(member, clock, files):
    write(member, numbered(1, 5, 2))
    seal(clock)
    write(member, numbered(3))
    cursor = read(member)[0]["cursor"]
    assert member.delete(f"{LOG}?before={at(4)}").json() == {"deleted_before": at(4)}
    write(member, numbered(0))
    assert messages(member) == ["line 0", "line 5"]
    tasks.remove_lines()
    assert in_files(files) == ["line 5"]
    assert (Log.objects.get().hidden, Batch.objects.count()) == ([], 1)
    assert messages(member) == ["line 0", "line 5"]
    assert messages(member, cursor=cursor) == ["line 5", "line 0"]
    assert sequence.read_after(Log.objects.get(), 0).evicted == 0


@pytest.mark.django_db(transaction=True)
def test_deleted_bytes_leave_the_databases_files(member, settings):
    def on_disk(text):
        with connection.cursor() as cursor:
            cursor.execute("CHECKPOINT")
            cursor.execute("SELECT pg_relation_filepath('logs_batch')")
            return text.encode() in (settings.HOME.path / "postgres" / cursor.fetchone()[0]).read_bytes()

    write(member, [{"ts": at(5), "message": "ZYXWVUTSRQPON"}])
    write(member, [{"ts": at(1), "message": "ABCDEFGHIJKLM"}])
    assert on_disk("BCDEFGHIJKL")
    member.delete(f"{LOG}?before={at(4)}")
    tasks.remove_lines()
    assert (on_disk("BCDEFGHIJKL"), on_disk("YXWVUTSRQPO")) == (False, True)


@pytest.mark.parametrize("query", ["", "?before=x", "?before=1s&instance=a"])
def test_a_deletion_needs_a_time_and_nothing_else(member, query):
    assert member.delete(LOG + query).status_code == 400


def test_a_slow_compaction_cannot_bring_deleted_lines_back(member, app, monkeypatch, files):
    monkeypatch.setattr(pieces, "SEAL_BYTES", 0)
    write(member, numbered(1, 5))
    put = archive.put

    def delete_meanwhile(data):
        monkeypatch.setattr(archive, "put", put)
        member.delete(f"{LOG}?before={at(4)}")
        retention.purge(app.log.id)
        return put(data)

    monkeypatch.setattr(archive, "put", delete_meanwhile)
    compaction.compact(app.log.id)
    archive.sweep()
    assert messages(member) == in_files(files) == ["line 5"]


def test_deleting_an_app_removes_its_files(member, app, clock, files):
    write(member, numbered(1))
    seal(clock)
    applications.delete_app(app, actor=SYSTEM)
    tasks.remove_lines()
    assert (files(), StoredFile.objects.count(), Block.objects.count()) == ([], 0, 0)


def test_blocks_wait_in_the_database_while_storage_is_down(member, clock, files, monkeypatch):
    write(member, numbered(1))
    with monkeypatch.context() as broken:
        broken.setattr(FileSystemStorage, "save", lambda *args: 1 / 0)
        seal(clock)
    assert (messages(member), files()) == (["line 1"], [])
    tasks.age_logs()
    assert in_files(files) == ["line 1"]


def test_a_missing_file_is_an_error_and_no_silent_hole(member, clock, files):
    write(member, numbered(1))
    seal(clock)
    files()[0].unlink()
    assert member.get(LOG).status_code == 503


def test_retention_goes_by_receipt_and_the_shorter_of_plan_and_app(member, app, clock, files):
    write(member, numbered(2))
    clock(hours=8)
    write(member, numbered(1))
    seal(clock)
    clock(days=6)
    assert len(read(member)) == 2
    applications.update_app(app, {"log_retention_days": 7}, actor=SYSTEM)
    clock(hours=22)
    assert messages(member) == ["line 1"]
    tasks.age_logs()
    tasks.remove_lines()
    assert in_files(files) == ["line 1"]
    assert sequence.read_after(app.log, 0).evicted == 1
    Plan.objects.update(log_retention_days=3)
    assert read(member) == []
    tasks.age_logs()
    tasks.remove_lines()
    assert (files(), Block.objects.count(), Log.objects.get().billed_bytes) == ([], 0, 0)


def test_the_size_cap_evicts_the_oldest_and_leaves_a_gap(member, clock, settings):
    write(member, numbered(1, 2))
    clock(seconds=1)
    write(member, numbered(3))
    settings.LOG_SIZE_CAP_BYTES = due.stored_bytes() - 1
    tasks.remove_lines()
    gap, left = read(member)
    assert (gap["event"], gap["reason"], gap["lines"]) == ("logs.gap", "size_cap", 2)
    assert (gap["since"], gap["until"], left["message"]) == (at(1), at(2), "line 3")


def test_a_removed_instance_keeps_its_last_output(member, app):
    Plan.objects.update(deleted_instance_bytes=12)
    app.project.account.plan.refresh_from_db()
    instance = applications.register_instance(app, address="127.0.0.1:1", actor=SYSTEM)
    write(member, numbered(0) + [line | {"instance": str(instance)} for line in numbered(1, 2, 3, 4)])
    applications.remove_instance(instance, actor=SYSTEM)
    tasks.remove_lines()
    assert messages(member, kind="output") == ["line 0", "line 3", "line 4"]
    assert read(member, event="logs.gap")[0]["lines"] == 2


@pytest.mark.parametrize("already", [[], ["earlier"]])
def test_output_moves_with_a_registered_container(project, session, node, already):
    found = sessions.create_session(project, discovered=True)
    container = {"provider_type": "docker", "native_id": "abc", "state": "running"}
    Allocation.objects.create(session=found, node=node, discovered=True, **container)
    ingest.append(catalog.command_log(session), [{"message": text} for text in already])
    ingest.append(catalog.command_log(found), [{"message": "printed"}])
    sessions.register_allocation(session, **container)
    assert [line["message"] for line in query.read(catalog.command_log(session))] == [*already, "printed"]


def test_a_session_with_output_does_not_expire(project, session):
    catalog.command_log(sessions.create_session(project))
    ingest.append(catalog.command_log(session), [{"message": "printed"}])
    answers = sessions_expiring.send(Session, sessions=Session.objects.all())
    assert {id for _, ids in answers for id in ids or ()} == {session.id}


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("waiting", [0, 1])
def test_compacted_batches_give_their_room_back(app, waiting):
    def room():
        return sql.rows("SELECT pg_total_relation_size('logs_batch')")[0][0]

    ingest.append(app.log, [{"message": "early"}] * waiting)
    other = catalog.app_log(applications.create_app(app.project, "other", actor=SYSTEM))
    ingest.append(other, [{"message": secrets.token_hex(500)} for _ in range(2000)])
    assert room() > 10**6
    compaction.compact(other.id)
    vacuum.reclaim("logs_batch")
    assert room() < vacuum.SPARE_BYTES
    assert (query.count(app.log), query.count(other)) == (waiting, 2000)
