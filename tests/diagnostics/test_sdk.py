import json
import subprocess
import sys
import time
from pathlib import Path

from tests.support.needs import eventually


def test_the_official_sdk_delivers_with_only_its_standard_variables(stack):
    member = stack.member()
    sessions = f"/core/v1/projects/{member.project['id']}/sessions"
    session = stack.core.post(sessions, json={"mode": "openai_hosted"}).json()["id"]
    sandbox = {"provider_type": "docker", "native_id": f"absent-{session}", "state": "running"}
    stack.core.post(f"{sessions}/{session}/allocations", json=sandbox).raise_for_status()
    variables = {
        "OTEL_SERVICE_NAME": "my-agent",
        "OTEL_RESOURCE_ATTRIBUTES": f"sandscope.session={session}",
        "OTEL_EXPORTER_OTLP_ENDPOINT": stack.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{member.secret}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
    }
    subprocess.run([sys.executable, Path(__file__).with_name("sdk_agent.py")], env=variables, check=True)

    (line,) = map(json.loads, member.get("/v1/apps/my-agent/logs").text.splitlines())
    assert line["message"] == "thinking"
    assert len(member.get(f"/v1/traces/{line['trace_id']}").json()["spans"]) == 3
    (used,) = member.get("/api/runs/usage/summary").json()["byAgent"]
    assert [used[name] for name in ("agentId", "inputTokens", "cacheReadTokens")] == ["demo", 20, 100]
    assert [call["toolName"] for call in member.get("/api/runs/recent-calls").json()["calls"]] == ["search"]

    def sampled():
        now = int(time.time())
        history = stack.core.get(
            f"{sessions}/{session}/runtime-history", params={"start": now - 600, "end": now}
        )
        return history.json()["token_usage"]

    assert [eventually(sampled)[-1][name] for name in ("input_tokens", "output_tokens")] == [120, 7]
