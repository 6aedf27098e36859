"""The runtime routes have exact shapes, and one wrong field rejects a whole answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from glac.errors import GlacError

UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z"
BAD_ANSWER = "invalid_admin_response"
BAD_OBSERVATION = "invalid_runtime_observation"

Id = Annotated[str, Meta(pattern=UUID)]
Name = Annotated[str, Meta(min_length=1)]
Timestamp = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)\Z")]
# Whole numbers that JSON carries exactly.
Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**53 - 1)]
Amount = Annotated[float, Meta(ge=0)]
Cores = Annotated[float, Meta(gt=0)]


def exact[T](value: Any, shape: type[T]) -> T:
    # Conversion drops the keys that it does not know.
    require(msgspec.convert(value, shape) == value, "it has an unknown field")
    return value


def require(holds: object, fault: str) -> None:
    if not holds:
        raise msgspec.ValidationError(fault)


@contextmanager
def rejecting(code: str) -> Iterator[None]:
    """Turns a broken rule, or an answer that is no JSON, into a 502 with this code."""
    try:
        yield
    except msgspec.ValidationError as error:
        raise GlacError(f"The server's answer is invalid: {error}.", status=502, code=code) from None
    except GlacError as error:
        if error.code == "invalid_response":
            error.code = code
        raise
