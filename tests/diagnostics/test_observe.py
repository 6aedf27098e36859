"""`glac observe`, as this API's existing scripts call it."""

import json
import subprocess

import pytest

from tests.client.conftest import GLAC
from tests.diagnostics.reports import usage
from tests.support.receiver import Receiver

HANDSHAKE = {"service": "desirecore-agent-service", "apiProtocolVersion": "1", "instanceId": "i"}
SUMMARY = {"total": usage() | {"costUsd": 0, "queryCount": 1}, "byModel": [], "byDate": [], "byAgent": []}


@pytest.mark.parametrize("status, code", [(200, 0), (503, 1)])
def test_it_takes_their_variables_and_makes_one_read_after_the_handshake(tmp_path, status, code):
    def answer(call):
        first = call.path == "/api/client-handshake"
        headers = {"Content-Type": "application/json", "Retry-After": "0"}
        return 200 if first else status, headers, json.dumps(HANDSHAKE if first else SUMMARY).encode()

    with Receiver() as server:
        server.answer = answer
        theirs = {"DESIRECORE_URL": server.url, "DESIRECORE_TOKEN": "token", "DESIRECORE_AGENT_ID": "bot"}
        done = subprocess.run([GLAC, "observe", "usage"], env=theirs | {"HOME": str(tmp_path)})
    assert done.returncode == code
    assert [(call.path, call.headers["X-Agent-Service-Token"]) for call in server.calls] == [
        ("/api/client-handshake", "token"),
        ("/api/runs/usage/summary?agentId=bot", "token"),
    ]
