import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import glac

GLAC = Path(sys.executable).with_name("glac")


class Command:
    """Runs `glac` as a process, with a key of a new project."""

    def __init__(self, member, url, home):
        self.env = os.environ | {
            "GLAC_URL": url,
            "GLAC_API_KEY": member.secret,
            "TERM": "xterm",
            "COLUMNS": "200",
        }
        self.env |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "NO_COLOR": ""}

    def __call__(self, *arguments, input=b"", code=0, **env):
        done = subprocess.run(
            [GLAC, *map(str, arguments)], env=self.env | env, input=input, capture_output=True
        )
        done.out, done.err = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done.err
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": self.env}
        return subprocess.Popen([GLAC, *arguments], **pipes | options)

    def screen(self, *arguments, answers=(), **env):
        """What a terminal shows. Each answer is (the text to wait for, what to type then)."""
        master, slave = pty.openpty()
        ends = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": True}
        shown = b""
        with (
            self.start(*arguments, env=self.env | env, **ends) as process,
            os.fdopen(master, "r+b", 0) as terminal,
        ):
            os.close(slave)
            with suppress(OSError):
                for prompt, answer in answers:
                    while prompt.encode() not in shown:
                        shown += terminal.read(4096)
                    terminal.write(answer.encode()) if answer else process.terminate()
                while more := terminal.read(4096):
                    shown += more
        return shown.decode()


@pytest.fixture
def holder(stack):
    """An HTTP client with a key of a new project, which has the app `api`."""
    member = stack.member()
    member.post("/v1/apps", json={"name": "api"}).raise_for_status()
    return member


@pytest.fixture
def sdk(stack, holder):
    with glac.Client(stack.url, holder.secret) as client:
        yield client


@pytest.fixture
def admin(stack):
    with glac.AdminClient(stack.url, stack.core.secret) as client:
        yield client


@pytest.fixture
def command(stack, holder, tmp_path):
    return Command(holder, stack.url, tmp_path)
