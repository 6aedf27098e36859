"""The whole product, run as a user runs it."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import psutil

from tests.support.needs import eventually, free_port

SANDSCOPE = Path(sys.executable).with_name("sandscope")
CORE_KEY = "core-key-for-tests"
PASSWORD = "password-for-tests"


class Stack:
    """`sandscope up` on its own data directory and port. Use it in a `with`, or through a fixture."""

    def __init__(self, folder, *arguments, program=SANDSCOPE, **env):
        self.folder, self.arguments, self.program = Path(folder), arguments, program
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"} | {
            "SANDSCOPE_DATA_DIR": str(self.folder / "data"),
            "SANDSCOPE_CORE_KEY": CORE_KEY,
            "SANDSCOPE_ADMIN_PASSWORD": PASSWORD,
            "SANDSCOPE_SAMPLE_INTERVAL": "1",
            "SANDSCOPE_OUTBOUND_ALLOW": "127.0.0.0/8",
            **env,
        }
        self.core = self.client(CORE_KEY)
        self.process = None

    def client(self, secret, **options):
        headers = {"Authorization": f"Bearer {secret}", "X-Agent-Service-Token": secret}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=60, **options)
        client.secret = secret
        return client

    def member(self, project=None, scopes=("read", "write", "admin")):
        """A client with a key of the named project, or of a new one. It has `project` and `secret`."""
        if project:
            listed = self.core.get("/core/v1/projects", params={"limit": 1000}).json()["data"]
            found = next(row for row in listed if row["name"] == project)
        else:
            found = self.core.post("/core/v1/projects", json={"name": f"p{uuid.uuid4().hex[:8]}"}).json()
        key = self.core.post(f"/core/v1/projects/{found['id']}/keys", json={"name": "test", "scopes": scopes})
        client = self.client(key.json()["key"])
        client.project = found
        return client

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "output").open("ab") as output:
            command = [self.program, "up", "--port", str(self.port), *self.arguments]
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.folder, stdout=output, stderr=output
            )
        try:
            eventually(self.healthy, timeout=180)
        except BaseException:
            self.stop()
            raise
        return self

    def healthy(self):
        assert self.process.poll() is None, self.output
        try:
            return self.core.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    @property
    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def child(self, role):
        """The process of `web`, `worker`, `beat`, `node`, `edge`, `postgres` or `redis`, if it runs."""
        for child in psutil.Process(self.process.pid).children():
            try:
                if role in child.cmdline()[:5] or child.name().replace("valkey", "redis").startswith(role):
                    return child
            except psutil.Error:
                continue
        return None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()
