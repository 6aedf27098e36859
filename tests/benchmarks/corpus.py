"""Log lines from a seed, as varied as real ones: many formats, stack traces, JSON, ids and non-ASCII text."""

import itertools
import json
import random
import time
import uuid
from pathlib import Path

REQUEST_SHARE = 0.2
COMMON_WORD = "timeout"
# So many lines have `RARE_TEXT`, however many there are. `RARE_PART` starts and ends inside its words.
RARE_LINES = 5
RARE_TEXT, RARE_PART = "ledger checksum mismatch_quarantined", "ecksum mismatch_quar"

NOUNS = "order user cart invoice session token shard bucket payment report image agent task queue".split()  # noqa: SIM905
VERBS = "created updated loaded skipped retried cancelled indexed flushed validated scheduled".split()  # noqa: SIM905
LEVELS = ["INFO"] * 14 + ["DEBUG"] * 4 + ["WARN", "ERROR"]
FOREIGN = [
    "用户登录成功",
    "Zahlung für Bestellung bestätigt",
    "ファイルを保存しました",
    "Запрос обработан",
    "café ☕ prêt ✅",
]
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "curl/8.9.1",
    "python-httpx/0.28.1",
]
STATUSES = [200] * 170 + [201, 204, 301, 304] * 4 + [400, 401, 404] * 4 + [500, 503]
METHODS = ["GET"] * 7 + ["POST", "POST", "PUT", "DELETE"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        syllables = [a + b for a in "bcdfghklmnprstvz" for b in ("a", "e", "i", "o", "u", "an", "er")]
        self.words = [
            "".join(self.random.choices(syllables, k=self.random.randint(2, 4))) for _ in range(5000)
        ]
        self.formats = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("as_")]

    def pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def number(self, most):
        """Small numbers are the commonest."""
        return int(most * self.random.random() ** 3)

    def word(self):
        return self.words[self.number(len(self.words))]

    def uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def address(self):
        return f"10.{self.number(4)}.{self.number(256)}.{self.number(256)}"

    def path(self):
        return f"/api/v1/{self.pick(NOUNS)}s" + self.pick(["", f"/{self.number(10**6)}", f"?q={self.word()}"])

    def as_json(self, ts):
        fields = {
            "time": ts,
            "level": self.pick(LEVELS).lower(),
            "msg": f"{self.pick(NOUNS)} {self.pick(VERBS)}",
        }
        return json.dumps(
            fields | {"id": self.uuid(), "user": self.word(), "elapsed": self.number(9000) / 10}
        )

    def as_logfmt(self, ts):
        outcome = self.pick(["ok"] * 6 + [COMMON_WORD, "refused"])
        return (
            f"level={self.pick(LEVELS).lower()} caller={self.pick(NOUNS)}.go:{self.number(400)} "
            f'msg="call finished" peer={self.address()}:8443 outcome={outcome} took={self.number(3000)}ms'
        )

    def as_java(self, ts):
        noun = self.pick(NOUNS)
        return (
            f"{ts[:10]} {ts[11:23]} {self.pick(LEVELS):5} [pool-2-thread-{self.number(16)}] "
            f"com.example.{noun}.{noun.title()}Service - {noun} {self.number(10**7)} {self.pick(VERBS)} "
            f"for tenant {self.word()}"
        )

    def as_access(self, ts):
        return (
            f'{self.address()} - - [{ts[:19]}+00:00] "{self.pick(METHODS)} {self.path()} HTTP/1.1" '
            f'{self.pick(STATUSES)} {self.number(90_000)} "-" "{self.pick(AGENTS)}"'
        )

    def as_prose(self, ts):
        words = " ".join(self.word() for _ in range(3 + self.number(12)))
        return f"\x1b[32m{self.pick(LEVELS)}\x1b[0m {self.pick([*FOREIGN, *VERBS])}: {words}"

    def as_sql(self, ts):
        noun = self.pick(NOUNS)
        return (
            f'LOG:  duration: {self.number(10**6) / 1000} ms  statement: SELECT * FROM "{noun}s" '
            f"WHERE {self.pick(NOUNS)}_id = {self.number(10**6)} AND state = '{self.pick(VERBS)}' LIMIT 50"
        )

    def trace(self):
        frames = "".join(
            f'  File "/srv/app/{noun}/{verb}.py", line {len(noun) * 37 + len(verb)}, in {verb}_{noun}\n'
            f"    return await self.{noun}s.{verb}(request)\n"
            for noun, verb in [(self.pick(NOUNS), self.pick(VERBS)) for _ in range(2 + self.number(10))]
        )
        return (
            f"Traceback (most recent call last):\n{frames}OSError: {COMMON_WORD} talking to {self.address()}"
        )

    def request(self):
        return {
            "kind": "request",
            "method": self.pick(METHODS),
            "path": self.path(),
            "status": self.pick(STATUSES),
            "duration_ms": (1 + self.number(20_000)) / 10,
            "bytes": self.number(90_000),
            "request_id": self.uuid(),
        }


def lines(count, seed=1, *, start=None, seconds=2700, real=None):
    """Line dicts whose times rise over `seconds` that end now. A `real` file gives the output."""
    writer = Writer(seed)
    start = int((time.time() - seconds if start is None else start) * 10**6)
    step = max(seconds * 10**6 // count, 1)
    formats = writer.random.sample(writer.formats, 3)
    texts = real and itertools.cycle(filter(None, Path(real).read_text(errors="replace").splitlines()))
    rare = {count * (2 * n + 1) // (2 * RARE_LINES) for n in range(RARE_LINES)}
    second, prefix = None, ""
    for number in range(count):
        whole, micros = divmod(start + number * step + int(writer.random.random() * step), 10**6)
        if whole != second:
            second, prefix = whole, time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(whole))
        line = {"ts": f"{prefix}.{micros:06}Z", "instance": f"web-{writer.number(4)}", "version": "1.4.2"}
        chance = writer.random.random()
        if number in rare:
            line |= {"stream": "stderr", "message": f"FATAL {RARE_TEXT} segment {writer.uuid()}"}
        elif chance < REQUEST_SHARE:
            line |= writer.request()
        elif texts:
            line |= {"stream": "stdout", "message": next(texts)}
        elif chance > 0.99:
            line |= {"stream": "stderr", "message": writer.trace()}
        else:
            line |= {"stream": "stdout", "message": writer.pick(formats)(line["ts"])}
        yield line
