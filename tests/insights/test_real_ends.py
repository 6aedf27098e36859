"""Real containers end in every way, under the running product."""

import json
import uuid

from tests.support.needs import eventually
from tests.support.receiver import Receiver

HOG = "tail /dev/zero"
LIMITED = {"mem_limit": "32m", "memswap_limit": "32m"}


def test_each_end_gets_its_cause_and_an_oom_kill_its_alert(stack, containers):
    member, ids = stack.member(), {}

    def start(name, script, **options):
        ids[name] = uuid.uuid4()
        labels = {"sandscope.project": member.project["name"], "sandscope.session": str(ids[name])}
        return containers.run(script, labels=labels, **options)

    def report(name):
        return stack.core.get(f"/core/v1/projects/{member.project['id']}/sessions/{ids[name]}/report").json()

    start("oom", f"echo last words; sleep 1; exec {HOG}", auto_remove=True, **LIMITED)
    start("exit", "exit 3")
    start("exit 137", "exit 137")
    start("parent", f"sleep 1; ({HOG}); sleep 600", **LIMITED)
    start("stop", "sleep 600").stop(timeout=1)
    start("kill", "sleep 600").kill()

    expected = {
        "oom": ("oom_killed", 137),
        "exit": ("exited", 3),
        "exit 137": ("signalled", 137),
        "stop": ("stopped", 137),
        "kill": ("signalled", 137),
    }
    ends = {name: eventually(lambda name=name: report(name).get("end")) for name in expected}
    assert {name: (end["cause"], end["exit_code"]) for name, end in ends.items()} == expected
    assert report("oom")["memory_limit_bytes"] == 32 * 2**20
    assert 0.9 < report("oom")["peak_memory_ratio"] < 1.1
    eventually(lambda: "last words" in stack.core.get(report("oom")["last_lines_url"]).text)
    eventually(lambda: report("parent")["children_oom_killed"])
    assert report("parent")["end"] is None

    def alerted():
        events = member.get("/v1/events?type=alert.fired").json()["data"]
        return sorted(event["data"]["subject"]["id"] for event in events)

    eventually(lambda: alerted() == sorted([str(ids["oom"]), str(ids["parent"])]))
    kinds = {rule["kind"] for rule in stack.core.get("/core/v1/alert-rules").json()["data"]}
    assert kinds >= {"memory_high", "oom_kill", "restart_loop", "node_offline", "node_disk", "error_rate"}


def test_an_instances_stop_line_says_why(stack, containers):
    member = stack.member()
    labels = {"sandscope.project": member.project["name"], "sandscope.app": "hungry"}
    containers.run(f"sleep 1; exec {HOG}", labels=labels, **LIMITED)

    def stop_line():
        response = member.get("/v1/apps/hungry/logs?event=instance.stopped")
        return response.status_code == 200 and response.text

    line = json.loads(eventually(stop_line))
    assert (line["cause"], line["exit_code"], line["memory_limit_bytes"]) == ("oom_killed", 137, 32 * 2**20)
    assert line["peak_memory_ratio"] > 0.9 and line["evidence"]


def test_an_alert_reaches_each_webhook_once_as_it_fires_and_resolves(stack):
    member = stack.member()
    with Receiver() as receiver:
        for format in ("json", "slack"):
            hook = {"url": f"{receiver.url}/{format}", "format": format, "events": ["alert.*"]}
            member.post("/v1/webhooks", json=hook).raise_for_status()
        member.post("/v1/apps", json={"name": "api"})
        rule = member.post("/v1/alert-rules", json={"kind": "log_match", "contains": "<panic>"}).json()
        member.post("/v1/apps/api/logs", json={"message": "<panic> private"}).raise_for_status()
        eventually(lambda: len(receiver.calls) >= 2)
        member.delete(f"/v1/alert-rules/{rule['id']}")
        eventually(lambda: len(receiver.calls) >= 4)

    plain, slack = (
        [json.loads(call.body) for call in receiver.calls if call.path == path]
        for path in ("/json", "/slack")
    )
    [alert] = member.get("/v1/alerts").json()["data"]
    told = [(event["type"], event["data"]["id"]) for event in plain]
    assert told == [("alert.fired", alert["id"]), ("alert.resolved", alert["id"])]
    assert ["Resolved" in post["text"] for post in slack] == [False, True]
    assert "&lt;panic&gt;" in slack[0]["text"] and "private" not in json.dumps(plain + slack)
