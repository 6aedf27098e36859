import gzip
import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest


def ago(**age):
    return (datetime.now(UTC) - timedelta(**age)).isoformat()


def texts(done):
    return [row.partition(" ")[2] for row in done.out.splitlines()]


def stored(sdk):
    return [line["message"] for line in sdk.app("api").logs()]


def test_logs_default_to_the_last_hundred(sdk, command):
    sdk.app("api").write(map(str, range(150)))
    assert texts(command("cube", "logs", "api")) == [str(number) for number in range(50, 150)]
    assert len(texts(command("cube", "logs", "api", "--since", "2h"))) == 150


def test_failed_requests_of_the_last_two_hours(sdk, command):
    request = {"kind": "request", "method": "GET", "duration_ms": 12.5, "bytes": 3}
    sdk.app("api").write(
        [
            request | {"path": "/old", "status": 500, "ts": ago(hours=3)},
            request | {"path": "/fine", "status": 200},
            request | {"path": "/bad", "status": 503, "request_id": "r1", "instance": "i1"},
        ]
    )
    assert texts(command("cube", "logs", "api", "--since", "2h", "--status", "5xx")) == [
        "i1 GET /bad 503 12.5ms 3B id=r1"
    ]
    every = "--kind request --instance i1 --method get --path /b* --request-id r1 --exclude zzz --until now"
    assert command.json("cube", "search", *every.split())["app"] == "api"


def test_colours_are_shown_only_on_a_terminal_and_other_controls_never(sdk, command):
    sdk.app("api").write("\x1b[31mred\x1b[0m \x1b[?1h\x1b]0;title\x07plain")
    assert texts(command("cube", "logs", "api")) == ["red plain"]
    assert "\x1b[31mred\x1b[0m plain" in command.screen("cube", "logs", "api")
    assert "\x1b" not in command.screen("cube", "logs", "api", NO_COLOR="1")


def test_follow_prints_the_tail_then_new_lines(sdk, command):
    sdk.app("api").write("before")
    with command.start("cube", "logs", "api", "-f") as following:
        assert following.stdout.readline().endswith(b" before\n")
        sdk.app("api").write("after")
        assert following.stdout.readline().endswith(b" after\n")
        following.send_signal(signal.SIGINT)
        assert (following.wait(60), following.stderr.read().strip()) == (130, b"")


def test_a_closed_pipe_is_no_error(sdk, command):
    sdk.app("api").write(["x" * 100] * 5000)
    with command.start("cube", "logs", "api", "--all") as reading:
        reading.stdout.readline()
        reading.stdout.close()
        assert (reading.wait(60), reading.stderr.read()) == (0, b"")


@pytest.mark.parametrize(
    "arguments, env, code, says",
    [
        ("cube logs nothing", {}, 1, "No such app."),
        ("cube logs api --status five", {}, 1, "`status`"),
        ("cube logs api --tail many", {}, 2, "--tail"),
        ("cube ls", {"GLAC_API_KEY": ""}, 1, "glac login"),
        ("cube ls", {"GLAC_URL": "localhost:8000"}, 1, "such as http://"),
    ],
)
def test_errors_take_one_line(command, arguments, env, code, says):
    done = command(*arguments.split(), code=code, **env)
    assert (done.out, done.err.count("\n"), says in done.err) == ("", 1, True)


def test_deleting_asks_first(sdk, command):
    sdk.app("api").write([{"message": "old", "ts": ago(days=3)}, "new"])
    assert "--yes" in command("cube", "log-delete", "api", "--before", "2d", code=1).err
    assert stored(sdk) == ["old", "new"]
    command("cube", "log-delete", "api", "--before", "2d", input=b"y\n")
    assert stored(sdk) == ["new"]


def test_usage_metrics_and_apps(sdk, command):
    sdk.app("api").write(["hello", {"kind": "request", "status": 503, "duration_ms": 7}])
    assert command("cube", "log-usage", "api").out.splitlines()[1].split("\t")[1].startswith("2 (")
    head, *rows = [
        row.split("\t") for row in command("cube", "metrics", "api", "--from", "6h").out.splitlines()
    ]
    assert sum(int(row[head.index("5XX")]) for row in rows) == 1
    assert command.json("cube", "metrics", "api", "--by-hour")["by"] == "hour"
    command("cube", "create", "web")
    assert [row.split()[0] for row in command.screen("cube", "ls", NO_COLOR="1").splitlines()] == [
        "NAME",
        "api",
        "web",
    ]


def test_push_takes_text_and_lines_and_loses_neither(sdk, command, tmp_path):
    own = '{"message": "theirs", "status": "ok"}'
    file = tmp_path / "app.log.gz"
    file.write_bytes(
        gzip.compress(f'plain\n{{"message": "ours", "stream": "stderr"}}\n{own}'.encode("utf-16"))
    )
    assert "3 lines" in command.screen("cube", "push", "api", str(file))
    assert stored(sdk) == ["plain", "ours", own]


def test_push_names_a_bad_line_and_keeps_the_rest(sdk, command):
    body = b'\n{"message": "a"}\r\n\r\n{oops\r\n{"message": "b"}'
    assert "Line 4" in command("cube", "push", "api", "--format", "ndjson", input=body, code=1).err
    assert stored(sdk) == ["a", "b"]


def test_push_ships_a_pipes_lines_as_they_come(sdk, command):
    with (
        sdk.app("api").logs(follow=True) as lines,
        command.start(
            "cube", "push", "api", "--instance", "cron", "--json", stdin=subprocess.PIPE
        ) as pushing,
    ):
        pushing.stdin.write(b"first\n")
        pushing.stdin.flush()
        assert next(lines).items() >= {"message": "first", "instance": "cron"}.items()
        assert json.loads(pushing.communicate(b"more\n" * 70_000)[0])["accepted"] == 70_001
