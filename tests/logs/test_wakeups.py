import asyncio

import pytest

from core import live
from logs import catalog, follow, followers, ingest, query, wakeups


@pytest.mark.django_db(transaction=True)
def test_a_follower_that_comes_after_an_unheard_wake_up_misses_no_line(app, monkeypatch):
    monkeypatch.setattr(wakeups, "UNHEARD_SECONDS", 1)
    monkeypatch.setattr(wakeups, "_silent_until", 0)
    monkeypatch.setattr(follow, "CHECK_SECONDS", 600)
    log = catalog.app_log(app)
    ingest.append(log, [{"message": "unheard"}])
    start, place = query.Reading(log.id).end, followers.claim(None)

    async def nothing():
        return
        yield

    async def first_line(lines):
        return await asyncio.wait_for(anext(lines), 10)

    async def follow_two():
        lines = follow.stream(follow.Follower(start, query.EVERYTHING, False, place, None, 2), nothing())
        for message in ("while silent", "afterwards"):
            waiting = asyncio.create_task(first_line(lines))
            await asyncio.sleep(0.3)
            await live.in_database(ingest.append, log, [{"message": message}])
            assert message.encode() in await waiting
        await lines.aclose()

    asyncio.run(follow_two())
