"""When a followed log can be believed.

A follower that falls a whole file behind a rotating log is moved on to the newest file, and Docker tells
only its own log. A fresh request is a consistent snapshot, in which the last line read is either still
there or not. So a follow is believed only for as long as it cannot have fallen that far behind.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from docker.errors import DockerException
from docker.utils import parse_bytes

# Docker queues 4,096 messages for a follower before it stops reading the file.
QUEUED_MESSAGES = 4000
# A file this small can fill while Docker's follower merely waits for a processor.
SMALL_FILE_BYTES = 2**20
# About as fast as Docker writes a log.
BYTES_PER_SECOND = 10 * 2**20
# A short line's size in a log file, with its metadata.
MESSAGE_BYTES = 100


@dataclass(frozen=True)
class Rotation:
    # A follow is believed for this many messages, plus `refill` for each second that they span.
    credit: float = math.inf
    refill: float = 0
    # How long to let lines gather before asking again.
    pause: float = 0

    @property
    def happens(self) -> bool:
        return self.credit != math.inf


def rotation_of(driver: str, options: Mapping[str, str]) -> Rotation:
    if driver == "journald":
        return Rotation()
    size, files = options.get("max-size", ""), options.get("max-file", "1")
    if driver != "json-file":
        # The `local` driver's defaults. Docker reads any other driver from a cache of that kind.
        prefix = "" if driver == "local" else "cache-"
        size, files = options.get(f"{prefix}max-size", "20m"), options.get(f"{prefix}max-file", "5")
    try:
        file_bytes = parse_bytes(size.lower().replace("ib", "b"))
    except DockerException:
        return Rotation()
    if file_bytes <= 0:
        return Rotation()
    if file_bytes >= SMALL_FILE_BYTES:
        return Rotation(QUEUED_MESSAGES)
    if files != "1":
        return Rotation(0, pause=file_bytes / BYTES_PER_SECOND)
    # With one file, only a follow sees the end of it. It is doubted once half a file comes within 20 ms.
    half = file_bytes / MESSAGE_BYTES / 2
    return Rotation(half, refill=half / 0.02)
