"""Real `sandscope node` and `sandscope web` processes, on the test's own database and Redis."""

import os
import socket
import subprocess
from urllib.parse import quote

from django.conf import settings
from django.db import connection

from core import evidence
from core.models import Allocation
from telemetry.link import calls
from telemetry.node.protocol import Read, Results, Target
from tests.support.needs import eventually, free_port
from tests.support.stack import SANDSCOPE


class Program:
    def __init__(self, folder, *arguments, **env):
        self.arguments, self.env, self.process = arguments, env, None
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "output"

    def start(self):
        with self.file.open("ab") as output:
            command = [SANDSCOPE, *map(str, self.arguments)]
            self.process = subprocess.Popen(command, env=os.environ | self.env, stdout=output, stderr=output)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait(60)

    @property
    def output(self):
        return self.file.read_text(errors="replace")


class Web(Program):
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        name, host = connection.settings_dict["NAME"], quote(str(settings.HOME.sockets))
        database = f"postgres:///{name}?user=sandscope&host={host}"
        super().__init__(folder, "web", "--port", self.port, SANDSCOPE_DATABASE_URL=database)

    def start(self):
        super().start()
        eventually(self.listens)
        return self

    def listens(self):
        assert self.process.poll() is None, self.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Agent(Program):
    def __init__(self, folder, url, node, key, *arguments, **env):
        self.node = node
        options = ["--core", url, "--state-dir", folder / "state", *arguments]
        env = {"SANDSCOPE_NODE_KEY": key, "MSB_HOME": str(folder / "no-microsandbox"), **env}
        super().__init__(folder, "node", *options, **env)

    def fresh(self):
        self.node.refresh_from_db()
        return self.node

    def ready(self):
        """Waits for a heartbeat later than the last one that the test saw."""
        last = self.node.last_seen_at
        eventually(lambda: self.fresh().online and self.node.last_seen_at != last)
        return self

    def read(self, *native_ids, provider="docker", **options):
        request = Read(
            [Target(provider, native_id) for native_id in native_ids], budget_seconds=20, **options
        )
        return calls.ask(self.node, "read", request, Results, timeout=30)

    def allocation(self, container, **conditions):
        rows = Allocation.objects.filter(node=self.node, native_id=container.id, **conditions)
        return eventually(rows.select_related("session__project").first)

    def evidence(self, container, **conditions):
        return evidence.load(self.allocation(container, **conditions).evidence)
