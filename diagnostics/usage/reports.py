"""What a source says of a run. In a report, None or an empty string leaves a stored value as it is."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from uuid import UUID

# Far above any real request, and low enough that sums over millions of receipts fit in 64 bits.
MAX_TOKENS = 10**12
MAX_COST_USD = 10**9
MAX_DURATION_MS = 10**12


@dataclass(frozen=True, kw_only=True)
class Usage:
    # Without what was read from the cache or written to it.
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: Decimal | None = None


@dataclass(frozen=True, kw_only=True)
class ReceiptReport:
    id: str
    at: datetime
    provider: str
    model: str
    status: str | None = None
    usage: Usage | None = None


@dataclass(frozen=True, kw_only=True)
class CallReport:
    id: str
    # Without one, a new call takes its receipt's time.
    at: datetime | None
    tool_name: str
    status: str | None = None
    duration_ms: float | None = None
    receipt_id: str | None = None


@dataclass(kw_only=True)
class RunReport:
    id: str
    agent_id: str
    started_at: datetime
    # Set when the run is pieced together from telemetry: see `Run.origin`.
    origin: str = ""
    # Whether a piece of telemetry names its agent itself, rather than taking its app's name.
    names_agent: bool = False
    session_id: UUID | None = None
    parent_id: str | None = None
    receipts: list[ReceiptReport] = field(default_factory=list)
    calls: list[CallReport] = field(default_factory=list)
