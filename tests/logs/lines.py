"""Writing and reading lines through the API."""

import json
import warnings

from hypothesis import strategies as st

LOG = "/v1/apps/api/logs"


def at(second, fraction=0):
    return f"2026-01-01T00:{second // 60:02}:{second % 60:02}.{fraction:09}Z"


def ndjson(lines):
    return "".join(json.dumps({"message": line} if isinstance(line, str) else line) + "\n" for line in lines)


def post(client, lines, url=LOG, **headers):
    body = lines if isinstance(lines, bytes) else ndjson(lines).encode()
    return client.post(url, body, content_type="application/x-ndjson", headers=headers)


def write(client, lines, url=LOG):
    response = post(client, lines, url)
    assert response.status_code == 200, response.content
    return response.json()


def body_of(response):
    with warnings.catch_warnings(action="ignore"):
        return b"".join(response)


def read(client, url=LOG, **query):
    response = client.get(url, query)
    assert response.status_code == 200, response.content
    return [json.loads(line) for line in body_of(response).splitlines()]


def messages(client, url=LOG, **query):
    return [
        line.get("message") or line.get("path") or line.get("event") for line in read(client, url, **query)
    ]


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
