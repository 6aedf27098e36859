"""Bodies of `POST /api/runs`, and the reads of `/api`."""


def usage(input=10, output=5, read=0, write=0, cost=None):
    counts = {
        "inputTokens": input,
        "outputTokens": output,
        "cacheReadTokens": read,
        "cacheWriteTokens": write,
    }
    return counts if cost is None else counts | {"costUsd": cost}


def receipt(id="r1", at="2026-10-01T10:00:00Z", **fields):
    return {"id": id, "at": at, "provider": "acme", "model": "m1", "usage": usage(), **fields}


def run(id="run-1", *receipts, **fields):
    started_at = receipts[0]["at"] if receipts else "2026-10-01T10:00:00Z"
    return {"id": id, "agentId": "coder", "startedAt": started_at, "receipts": list(receipts), **fields}


def report(client, *arguments, **fields):
    answer = client.post("/api/runs", run(*arguments, **fields))
    assert answer.status_code in (200, 201), answer.json()
    return answer


def summary(client, **query):
    return client.get("/api/runs/usage/summary", query).json()


def recent(client, **query):
    return client.get("/api/runs/recent-calls", query).json()["calls"]


def health(client):
    return client.get("/api/network/health").json()


def tokens(session):
    session.refresh_from_db()
    return session.input_tokens, session.output_tokens
