"""Steady work for a cluster, with a record of all that it acknowledged."""

import itertools
import json
import threading
import time
from collections import Counter

import httpx

from tests.diagnostics.reports import receipt, run
from tests.support.needs import eventually

BATCH = 50
# A client that waits longer than this calls it a hang.
PATIENCE_SECONDS = 30
PRINTER = 'i=0; while true; do for _ in 1 2 3 4 5; do echo "$i"; i=$((i+1)); done; sleep 0.25; done'


class Load:
    """Posts numbered lines and receipts until each is acknowledged. A container prints on each node."""

    def __init__(self, cluster, containers):
        self.cluster, self.member = cluster, cluster.member()
        self.member.timeout = PATIENCE_SECONDS
        self.member.post("/v1/apps", json={"name": "load"})
        self.sessions_path = f"/core/v1/projects/{self.member.project['id']}/sessions"
        self.printers = {
            name: self._attach(containers.run(PRINTER), id) for name, id in cluster.node_ids.items()
        }
        self.acknowledged = Counter()
        # Every answer that was neither a success nor a 503 with Retry-After.
        self.surprises = []
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._send, args=[kind]) for kind in ("lines", "receipts")]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _attach(self, container, node_id):
        session = self.cluster.core.post(self.sessions_path, json={"mode": "openai_hosted"}).json()["id"]
        allocation = {
            "provider_type": "docker",
            "native_id": container.id,
            "state": "running",
            "node_id": node_id,
        }
        self.cluster.core.post(
            f"{self.sessions_path}/{session}/allocations", json=allocation
        ).raise_for_status()
        return session, container

    def _send(self, kind):
        for number in itertools.count():
            while not self._attempt(kind, number):
                if self._stopping.wait(0.2):
                    return
            self.acknowledged[kind] = number + 1
            if self._stopping.wait(0.2):
                return

    def _attempt(self, kind, number):
        try:
            if kind == "receipts":
                answer = self.member.post("/api/runs", json=run(f"run-{number}", receipt()))
            else:
                body = "".join(f'{{"message": "{number * BATCH + n}"}}\n' for n in range(BATCH))
                headers = {"Idempotency-Key": str(number)}
                answer = self.member.post("/v1/apps/load/logs", content=body, headers=headers)
        except httpx.TransportError as error:
            self.surprises.append(f"{kind}: {error!r}")
            return False
        if not answer.is_success and (answer.status_code != 503 or "Retry-After" not in answer.headers):
            self.surprises.append(f"{kind}: {answer.status_code} {answer.text[:200]}")
        return answer.is_success

    def get(self, client, path, **query):
        """The answer, or None while the cluster cannot give one."""
        try:
            answer = client.get(path, params=query)
        except httpx.TransportError:
            return None
        return answer if answer.is_success else None

    def numbers(self, path):
        found, query = [], {"limit": 100_000, "kind": "output"}
        while True:
            answer = eventually(lambda: self.get(self.member, path, **query))
            lines = [json.loads(line) for line in answer.text.splitlines()]
            found += [int(line["message"]) for line in lines]
            if len(lines) < query["limit"]:
                return found
            query["cursor"] = lines[-1]["cursor"]

    def output_path(self, session):
        return f"/v1/sandboxes/{session}/exec/exe-start/output"

    def printed(self):
        return {session: int(container.logs(tail=1)) + 1 for session, container in self.printers.values()}

    def wait_until_all_flows(self):
        """Until writes are acknowledged, printed lines have arrived, and each session has a new sample."""
        since, before, printed = int(time.time()), self.acknowledged.copy(), self.printed()
        eventually(lambda: all(self.acknowledged[kind] > before[kind] for kind in ("lines", "receipts")), 120)
        for session, count in printed.items():
            eventually(lambda: self._last_number(session) >= count - 1, 120)  # noqa: B023
            eventually(lambda: self.observed_samples(session, since), 120)  # noqa: B023
        eventually(lambda: all(self._serves(web) for web in self.cluster.webs), 120)

    def _serves(self, web):
        return web.accepts() and httpx.get(f"{web.url}/health", timeout=PATIENCE_SECONDS).is_success

    def _last_number(self, session):
        answer = self.get(self.member, self.output_path(session), tail=1, kind="output")
        return int(answer.json()["message"]) if answer and answer.content else -1

    def observed_samples(self, session, start, end=None):
        path = f"{self.sessions_path}/{session}/runtime-history"
        answer = self.get(self.cluster.core, path, start=start, end=end or int(time.time()) + 1)
        return answer and sum(bucket["observed_count"] for bucket in answer.json()["coverage"]["buckets"])

    def account(self):
        """How many lines and receipts were acknowledged or printed, and how many are missing or doubled."""
        expected = {self.output_path(session): count for session, count in self.printed().items()}
        expected["/v1/apps/load/logs"] = self.acknowledged["lines"] * BATCH
        receipts = self.acknowledged["receipts"]
        self.wait_until_all_flows()
        tally = Counter(sent=sum(expected.values()), receipts=receipts, lost=0, doubled=0)
        for path, count in expected.items():
            stored = self.numbers(path)
            tally["lost"] += len(set(range(count)) - set(stored))
            tally["doubled"] += len(stored) - len(set(stored))
        at_least = self.acknowledged["receipts"]
        counted = eventually(lambda: self.get(self.member, "/api/runs/usage/summary")).json()["total"][
            "queryCount"
        ]
        tally["lost"] += max(at_least - counted, 0)
        # One more may be stored whose answer is on its way.
        tally["doubled"] += max(counted - self.acknowledged["receipts"] - 1, 0)
        return tally
