"""The machine role: finds an instance for each request, and records the request."""

import asyncio
import socket
from collections import Counter
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec

from telemetry.node.docker.watcher import Watcher
from telemetry.node.gateway import records
from telemetry.node.gateway.exchange import Exchange, Refusal
from telemetry.node.gateway.feed import Feed
from telemetry.node.gateway.headers import ASK, LAST, SAID, SPANS, TRACE, TRACED
from telemetry.node.gateway.instances import Instances
from telemetry.node.gateway.lifecycle import Lifecycles, WriteLine
from telemetry.node.gateway.listener import Proxy
from telemetry.node.gateway.pool import NoAnswer, NotSent
from telemetry.node.gateway.reports import Load, Spans
from telemetry.node.gateway.table import Handoff, Route
from telemetry.node.link import Link

# For each app, so that one cannot take all of a machine's sockets.
MAX_IN_FLIGHT = 4096
MAX_HANDOFF_BYTES = 16 * 2**20
FLUSH_SECONDS = 1


class Declined(Exception):
    """No instance has seen the request, and the edge may take it elsewhere."""

    def __init__(self, said: str) -> None:
        self.said = said


class Machine(Proxy):
    max_in_flight = MAX_IN_FLIGHT

    def __init__(self, link: Link, watcher: Watcher, folder: Path, write: WriteLine) -> None:
        super().__init__()
        self.instances = Instances(watcher)
        self.feed = Feed(link, folder, self.instances.changed)
        self.spans, self.load, self._write = Spans(link), Load(link), write
        self.lifecycles = Lifecycles(watcher, self.feed, self.instances, self.pool, self.load, write)
        self._turns: Counter[str] = Counter()

    async def forward(self, exchange: Exchange) -> None:
        exchange.read_head()
        headers = exchange.headers
        token, _, flags = (headers.get(TRACE) or headers.get(SPANS) or b"").partition(b" ")
        route = self.feed.by_token.get(token)
        if route is None and (token or exchange.host not in self.feed.by_host):
            await self.feed.refresh()
            route = self.feed.by_token.get(token)
        try:
            if route is None:
                # Not from an edge, so the machine is the first hop, and believes none of those headers.
                if (route := self.feed.by_host.get(exchange.host)) is None:
                    raise Declined("not_there") if token else Refusal(404, "No app has this host.")
                exchange.begin(route)
                await self._serve(exchange, route, from_edge=False, last=True)
            elif SPANS in headers:
                await self._take_handoff(exchange, route)
            elif ASK in flags:
                await self._check(route)
                await exchange.request.respond(204)
            else:
                exchange.begin(route, traced=TRACED in flags)
                await self._serve(exchange, route, from_edge=True, last=LAST in flags)
        except Declined as declined:
            # It is no request of this machine's, so it leaves no line here.
            exchange.route = None
            await exchange.request.respond(404, headers={SAID: declined.said})

    async def _serve(self, exchange: Exchange, route: Route, *, from_edge: bool, last: bool) -> None:
        if exchange.may_have_body:
            await exchange.start_body()
        if self.load.in_flight[route.app_id] >= self.max_in_flight:
            raise Refusal(503, "The app has too many requests in progress.") if last else Declined("full")
        self.load.enter(route.app_id)
        try:
            if route.app_id in self.lifecycles.starting or not self.instances.running(route):
                route = await self._bring_up(exchange, route)
            if await self._pass_on(exchange, route):
                return
            if route.lifecycle and not exchange.start:
                await self.lifecycles.look_again(route)
                route = await self._bring_up(exchange, route)
                if await self._pass_on(exchange, route):
                    return
            known = self.instances.all(route)
            if from_edge and not (last and known):
                raise Declined("not_there")
            exchange.instance = exchange.instance or next(iter(known), None)
            raise Refusal(502, "No instance of the app accepts connections.")
        finally:
            self.load.leave(route.app_id)

    async def _bring_up(self, exchange: Exchange, route: Route) -> Route:
        if route.app_id not in self.lifecycles.starting and not self.lifecycles.can_start(route):
            # The edge may have heard of an instance before we did.
            await self.feed.refresh()
            route = self.feed.by_app.get(route.app_id, route)
        if route.app_id in self.lifecycles.starting or (
            not self.instances.running(route) and self.lifecycles.can_start(route)
        ):
            await self.lifecycles.wait_for_instance(route, exchange)
        return route

    async def _pass_on(self, exchange: Exchange, route: Route) -> bool:
        """Instances take turns. False if none could be reached."""
        targets = self.instances.running(route)
        if len(targets) > 1:
            first = self._turns[route.app_id] % len(targets)
            self._turns[route.app_id] += 1
            targets = targets[first:] + targets[:first]
        for target in targets:
            exchange.instance = target
            try:
                connection = await self.pool.send(
                    target.address, exchange.request.method, exchange.target, exchange.headers, exchange.body
                )
            except NotSent:
                continue
            except NoAnswer:
                raise exchange.unanswered("The instance took the request, but did not answer.") from None
            await exchange.relay(self.pool, connection)
            return True
        return False

    async def _check(self, route: Route) -> None:
        """Raises what a request for the app would be told now."""
        if self.load.in_flight[route.app_id] >= self.max_in_flight:
            raise Declined("full")
        running = self.instances.running(route)
        if route.app_id in self.lifecycles.starting or (not running and self.lifecycles.can_start(route)):
            return
        for target in running:
            with suppress(NotSent):
                await self.pool.reach(target.address)
                return
        raise Declined("not_there")

    async def _take_handoff(self, exchange: Exchange, route: Route) -> None:
        if not 0 < int(exchange.headers.get("content-length", b"0")) <= MAX_HANDOFF_BYTES:
            raise Refusal(413, "A handoff needs a length, within the limit.")
        try:
            handoff = msgspec.msgpack.decode(await exchange.request.read(), type=Handoff)
        except msgspec.DecodeError:
            raise Refusal(400, "The handoff is malformed.") from None
        for span in handoff.spans:
            # The token is for one app.
            if str(span.app_id) == route.app_id:
                self.spans.by_project.add(route.project_id, span)
        if handoff.dropped:
            self.spans.by_project.count_dropped(route.project_id, handoff.dropped)
        for line in handoff.lines:
            self._write(route.app_id, line)
        await exchange.request.respond(204)

    def record(self, exchange: Exchange) -> None:
        route = exchange.route
        assert route
        if exchange.start and not exchange.start.done():
            # The caller has left, but the line must still tell of the start.
            exchange.ended = exchange.ended or monotonic()
            exchange.start.add_done_callback(lambda _: self.record(exchange))
            return
        self._write(route.app_id, records.request_line(exchange))
        if exchange.part and exchange.part.sampled:
            self.spans.by_project.add(route.project_id, records.span(exchange, route, records.MACHINE_SCOPE))

    async def run(self, listener: socket.socket, address: str) -> None:
        spans = self.spans
        try:
            async with asyncio.TaskGroup() as tasks, self.serving(listener):
                tasks.create_task(self.feed.run(address))
                tasks.create_task(self.lifecycles.stop_idle())
                tasks.create_task(self.load.report())
                tasks.create_task(spans.by_project.drain(spans.send))
                await self.tidy()
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(FLUSH_SECONDS):
                    await spans.by_project.flush(spans.send)
