"""The edge: finds a machine for each request."""

import asyncio
from collections import Counter
from time import monotonic

from httpunk import HeaderMap

from telemetry.node.gateway import records
from telemetry.node.gateway.exchange import PATIENCE_SECONDS, Exchange, Refusal
from telemetry.node.gateway.feed import Feed
from telemetry.node.gateway.handoff import Handoffs
from telemetry.node.gateway.headers import ASK, LAST, NO_HOST, SAID, TRACE, TRACED
from telemetry.node.gateway.listener import Proxy
from telemetry.node.gateway.pool import NoAnswer, NotSent
from telemetry.node.gateway.table import Hop, Offer, Route

# A frozen machine accepts connections, and a request once sent can go nowhere else. So while there is
# another to try, a machine that has been silent for this long is first asked whether it would take one.
HEARD_SECONDS = 0.5
ASK_SECONDS = 1.5
# A machine that kept a request waiting for nothing is tried last for this long.
SHUNNED_SECONDS = 10


class Edge(Proxy):
    # Longer than a machine's, so that it is the machine that gives up on an instance and says so.
    patience = PATIENCE_SECONDS + 10

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed = feed
        self.handoffs = Handoffs(feed, self.pool, self.ask)
        self._turns: Counter[str] = Counter()
        self._heard_at: dict[str, float] = {}
        self._shunned_until: dict[str, float] = {}

    async def forward(self, exchange: Exchange) -> None:
        exchange.read_head()
        route = self.feed.by_host.get(exchange.host) or await self._wait_for_table(exchange)
        if route is None:
            if not self.feed.digest:
                raise Refusal(503, "The gateway has no routing table yet.")
            raise Refusal(404, "No app has this host.")
        exchange.begin(route)
        if exchange.may_have_body:
            await exchange.start_body()
        said: dict[str, str] = {}
        if await self._offer(exchange, route, said):
            return
        # The app may have moved since our table was made.
        moved = await self._wait_for_table(exchange)
        if moved and moved.app_id == route.app_id and await self._offer(exchange, moved, said):
            return
        if "full" in said.values():
            raise Refusal(503, "The app has too many requests in progress.")
        raise Refusal(502, "No machine could take the request.")

    async def _wait_for_table(self, exchange: Exchange) -> Route | None:
        if await self.feed.refresh():
            exchange.note("sbx.table.waited")
        return self.feed.by_host.get(exchange.host)

    async def _offer(self, exchange: Exchange, route: Route, said: dict[str, str]) -> bool:
        """Tries each machine that has said nothing yet. True once one has answered."""
        hops = [hop for hop in route.machines if hop.offer is not Offer.RECORD and hop.address not in said]
        if len(hops) > 1:
            hops = self._in_turn(route, hops)
        for hop in hops:
            reason = await self._try(exchange, hop, last=hop is hops[-1], tries=len(said) + 1)
            if reason is None:
                return True
            said[hop.address] = reason
            exchange.note("sbx.node.tried", {"sbx.node.name": hop.name, "sbx.node.said": reason})
            if exchange.delivered:
                exchange.delivered = False
                raise exchange.unanswered("The machine took the request, but did not answer.")
        return False

    def _in_turn(self, route: Route, hops: list[Hop]) -> list[Hop]:
        """Machines with a running instance take turns. The rest keep their order, so that only one wakes."""
        running = sum(hop.offer is Offer.RUNNING for hop in hops)
        first = self._turns[route.app_id] % (running or 1)
        self._turns[route.app_id] += 1
        now = monotonic()
        hops = hops[first:running] + hops[:first] + hops[running:]
        return sorted(hops, key=lambda hop: self._shunned_until.get(hop.address, 0) > now)

    async def _try(self, exchange: Exchange, hop: Hop, *, last: bool, tries: int) -> str | None:
        """Relays the machine's answer, or returns why there is none."""
        if not last:
            silent = monotonic() - self._heard_at.get(hop.address, 0) > HEARD_SECONDS
            if (exchange.streamed or silent) and (reason := await self.ask(hop)):
                return reason
        flags = (TRACED if exchange.part else b"") + (LAST if last else b"")
        exchange.headers[TRACE] = b"%s %s" % (hop.token.encode(), flags)
        exchange.delivered = True
        try:
            connection = await self.pool.send(
                hop.address, exchange.request.method, exchange.target, exchange.headers, exchange.body
            )
        except NotSent as failure:
            exchange.delivered = False
            return self._failed(hop, "unreached", slow=failure.slow)
        except NoAnswer:
            return "no_answer"
        self._heard_at[hop.address] = monotonic()
        if refused := connection.headers.get(SAID):
            exchange.delivered = exchange.streamed
            if exchange.body:
                # The machine may have left it unread.
                connection.abort()
            self.pool.give_back(connection)
            return refused.decode("latin-1")
        if exchange.part and exchange.part.sampled:
            exchange.machine = hop.address
            waited = {"sbx.node.name": hop.name, "sbx.node.tries": tries, "sbx.wait_ms": exchange.elapsed_ms}
            exchange.note("sbx.node.answered", waited)
        await exchange.relay(self.pool, connection)
        return None

    async def ask(self, hop: Hop) -> str | None:
        """Why the machine would not take a request for the app now, if it would not."""
        headers = HeaderMap([("host", NO_HOST), (TRACE, b"%s %s" % (hop.token.encode(), ASK))])
        connected = False
        try:
            async with asyncio.timeout(ASK_SECONDS):
                await self.pool.reach(hop.address)
                connected = True
                connection = await self.pool.send(hop.address, "OPTIONS", "/", headers)
                self.pool.give_back(connection)
        except (NotSent, NoAnswer, TimeoutError) as failure:
            slow = isinstance(failure, TimeoutError)
            return self._failed(hop, "no_answer" if connected else "unreached", slow=slow)
        self._heard_at[hop.address] = monotonic()
        self._shunned_until.pop(hop.address, None)
        return (
            None if connection.status == 204 else connection.headers.get(SAID, b"not_there").decode("latin-1")
        )

    def _failed(self, hop: Hop, reason: str, *, slow: bool) -> str:
        self._heard_at.pop(hop.address, None)
        if slow:
            self._shunned_until[hop.address] = monotonic() + SHUNNED_SECONDS
        return reason

    def record(self, exchange: Exchange) -> None:
        assert exchange.route
        if exchange.part and exchange.part.sampled:
            span = records.span(exchange, exchange.route, records.EDGE_SCOPE)
            self.handoffs.spans.add((exchange.route.app_id, exchange.machine), span)
        # A machine that takes a request writes its line.
        if not exchange.delivered or (exchange.timed_out and exchange.error):
            self.handoffs.lines.add(exchange.route.app_id, records.request_line(exchange))
