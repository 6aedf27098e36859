import json

from mcp import Client, StdioServerParameters

from glac.mcp_server import MAX_BYTES
from tests.client.conftest import GLAC
from tests.support.receiver import Receiver


async def test_every_tool_through_the_official_client(sdk, admin, holder, command):
    sdk.app("api").write([f"{number} needle {'x' * 5000}" for number in range(200)])
    sdk.app("api").write({"kind": "request", "status": 200})
    admin.create_session(holder.project["id"], name="box")
    with Receiver() as receiver:
        sdk.destinations.create(
            "grafana", endpoint=receiver.url, headers={"X-Key": "secret"}, signals=["traces"]
        )

    async with Client(StdioServerParameters(command=str(GLAC), args=["mcp"], env=command.env)) as client:
        tools, used = (await client.list_tools()).tools, set()

        async def call(name, **arguments):
            used.add(name)
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            assert len(result.content[0].text.encode()) <= MAX_BYTES
            return result.structured_content

        project = await call("project_get")
        assert (project["apps"], project["destinations"][0]["name"]) == (["api"], "grafana")
        assert "secret" not in json.dumps(project)
        points = (await call("cube_metrics", app="api", since="23h"))["points"]
        assert sum(point["requests"]["2xx"] for point in points) == 1
        found = await call("logs_search", contains="NEEDLE", limit=200)
        assert found["lines"][-1]["message"].startswith("199 needle")
        assert len(found["lines"]) + found["omitted"]["lines"] == 200
        assert (await call("cube_log_usage", app="api"))["days"][-1]["printed"]["lines"] > 0
        assert (await call("usage_get"))["total"]["queryCount"] == 0
        assert (await call("sessions_list"))["sessions"][0]["name"] == "box"
        assert (await call("session_report", session="box"))["end"] is None
        assert (await call("session_timeline", session="box"))["tool_calls"] == []
        assert (await call("cost_get"))["total"]["tokens"] == 0
        assert (await call("waste_get"))["idle"]["count"] == 0
        assert (await call("alerts_list"))["alerts"] == []
        assert used == {tool.name for tool in tools}
        assert all(tool.annotations.read_only_hint for tool in tools)

        refused = await client.call_tool("cube_metrics", {"app": "nothing"})
        assert refused.is_error and "No such app." in refused.content[0].text
    sdk.destinations.delete("grafana")
