"""What a network monitor knows, and the rules that turn evidence into a status. No I/O."""

import re
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from diagnostics.times import iso

STATUSES = ("online", "degraded", "offline", "unknown")
REASONS = (
    "init",
    "request_ok",
    "probe_ok",
    "request_failed",
    "probe_failed",
    "stream_stall",
    "multi_host_dns",
    "suspend_resume",
)
SUBCATEGORIES = ("dns", "tls", "tcp_reset", "refused", "unreachable", "timeout", "stream_interrupted")
# A provider that nobody has called for this long no longer counts for or against the network.
MEMORY = timedelta(minutes=5)
# A request that got through this recently shows that failed probes do not mean the network is down.
RECENT = timedelta(minutes=1)
MAX_PROVIDERS = 100


class Observation(Struct, frozen=True, kw_only=True):
    provider: str
    host: str
    # `ok` is any HTTP answer, whatever its status.
    outcome: str
    subcategory: str | None = None
    # When it happened, by the sender's clock, if it is not happening now.
    at: datetime | None = None


class Provider(Struct, kw_only=True):
    """The latest news of one provider."""

    heard_at: datetime
    happened_at: datetime
    host: str = ""
    # The reason of its failure; None while it answers.
    failure: str | None = None
    subcategory: str | None = None


class Health(Struct, frozen=True):
    status: str
    reason: str
    scope: str | None = None
    affected_providers: tuple[str, ...] | None = None
    subcategory: str | None = None


class State(Struct, kw_only=True):
    format: int = 1
    health: Health = Health("unknown", "init")
    since: datetime
    seq: int = 0
    heard_at: datetime | None = None
    providers: dict[str, Provider] = {}
    # The last host whose name did not resolve, and when, unless something has got through since.
    unresolved: tuple[str, datetime] | None = None

    def snapshot(self) -> dict[str, Any]:
        health = self.health
        optional = {
            "scope": health.scope,
            "affectedProviders": health.affected_providers and list(health.affected_providers),
            "subcategory": health.subcategory,
        }
        always = {"status": health.status, "reason": health.reason, "since": iso(self.since), "seq": self.seq}
        return always | {name: value for name, value in optional.items() if value}

    def observe(self, seen: Observation, now: datetime) -> None:
        self._age(now)
        if self._is_old_news(seen):
            return
        news = Provider(heard_at=now, happened_at=min(seen.at or now, now), host=seen.host)
        if seen.outcome == "ok":
            self._got_through()
            self._remember(seen.provider, news)
            self._judge("request_ok", now)
            return
        stalled = seen.outcome == "stalled"
        news.failure = "stream_stall" if stalled else "request_failed"
        news.subcategory = seen.subcategory or ("stream_interrupted" if stalled else None)
        self._remember(seen.provider, news)
        host = re.sub(r"\.?(:\d+)?$", "", seen.host.lower(), count=1)
        another_host = self.unresolved is not None and self.unresolved[0] != host
        if news.subcategory == "dns":
            self.unresolved = (host, now)
        if news.subcategory == "dns" and another_host:
            self._become(Health("offline", "multi_host_dns", "global", subcategory="dns"), now)
        elif self.health.status != "offline":
            self._judge("request_ok", now)

    def probed(self, failures: dict[str, str | None], now: datetime) -> None:
        """Takes one round of probes: each provider's kind of failure, or None if it answered."""
        self._age(now)
        if None in failures.values():
            self._got_through()
        for name, failure in failures.items():
            reason = failure and "probe_failed"
            self._remember(name, Provider(heard_at=now, happened_at=now, failure=reason, subcategory=failure))
        if any(not news.failure and now - news.heard_at < RECENT for news in self.providers.values()):
            self._judge("probe_ok", now)
        else:
            self._become(
                Health("offline", "probe_failed", "global", subcategory=[*failures.values()][-1]), now
            )

    def forget(self, reason: str, now: datetime) -> None:
        self.providers, self.unresolved = {}, None
        self._become(Health("unknown", reason), now)

    def _is_old_news(self, seen: Observation) -> bool:
        """Telemetry comes late and is sent again, and must not undo what happened after it."""
        known = self.providers.get(seen.provider)
        if not (seen.at and known):
            return False
        # Requests that are made side by side also fail in the same millisecond.
        return seen.at < known.happened_at or (seen.at, seen.host) == (known.happened_at, known.host)

    def _age(self, now: datetime) -> None:
        self.heard_at = now
        self.providers = {name: news for name, news in self.providers.items() if now - news.heard_at < MEMORY}
        if self.unresolved and now - self.unresolved[1] >= MEMORY:
            self.unresolved = None

    def _got_through(self) -> None:
        self.unresolved = None
        if self.health.status == "offline":
            # The outage explains those failures, and it is over.
            for news in self.providers.values():
                news.failure = news.subcategory = None

    def _remember(self, name: str, news: Provider) -> None:
        self.providers[name] = news
        if len(self.providers) > MAX_PROVIDERS:
            del self.providers[min(self.providers, key=lambda other: self.providers[other].heard_at)]

    def _judge(self, reason_if_well: str, now: datetime) -> None:
        failing = {name: news for name, news in sorted(self.providers.items()) if news.failure}
        if not failing:
            self._become(Health("online", reason_if_well), now)
            return
        last = max(failing.values(), key=lambda news: (news.heard_at, news.happened_at))
        self._become(
            Health("degraded", last.failure or "", "provider", tuple(failing), last.subcategory), now
        )

    def _become(self, health: Health, now: datetime) -> None:
        if health != self.health:
            self.since = self.since if health.status == self.health.status else now
            self.health, self.seq = health, self.seq + 1
