"""A larger install on this machine: every role on its own, behind nginx with TLS, on shared servers."""

import os
import signal
import ssl
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import boto3
import httpx
from botocore.exceptions import BotoCoreError, ClientError

from core.home import Home
from core.stack import children, servers
from core.stack.children import Child
from core.stack.roles import Address, sandscope
from tests.support.needs import eventually, free_port, missing, program
from tests.support.stack import Stack

NGINX_SITE = Path(__file__).parents[2] / "deploy/nginx.conf"
DISK_BYTES = 768 * 2**20
RESERVE_BYTES = 96 * 2**20
AWS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}


class Cluster(Stack):
    """It restarts a process that dies, as systemd would, unless that one is in `held`.

    PostgreSQL and Core's data directory are on a small file system of their own, `disk`.
    """

    def __init__(self, folder):
        self.folder, self.disk = Path(folder), Path(folder) / "disk"
        self.certificate = self._make_certificate()
        self.outside, self.s3 = Home(self.disk / "servers"), Address("127.0.0.1", free_port())
        self.parts, self.held, self.node_ids = {}, set(), {}
        super().__init__(folder, SANDSCOPE_DATA_DIR=str(self.disk / "data"), **AWS)
        self.url = f"https://127.0.0.1:{self.port}"
        self.core = self.client(self.core.secret)

    def client(self, secret):
        return super().client(secret, verify=ssl.create_default_context(cafile=self.certificate))

    def start(self):
        self._cleanup = ExitStack()
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self._cleanup.close()

    def healthy(self):
        try:
            return self.core.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    @property
    def output(self):
        return "".join(f"== {log.stem}\n{log.read_text()[-3000:]}" for log in self.folder.glob("*.log"))

    def signal(self, name, number):
        os.kill(self.parts[name].process.pid, number)

    def stored_objects(self):
        return self._bucket().list_objects_v2(Bucket="logs")["KeyCount"]

    def _start(self):
        weed, nginx = program("weed"), program("nginx")
        self._mount_disk()
        self.env |= {
            "SANDSCOPE_DATABASE_URL": self.outside.database_url,
            "SANDSCOPE_REDIS_URL": self.outside.redis_url,
            "SANDSCOPE_S3_BUCKET": "logs",
            "SANDSCOPE_S3_ENDPOINT": self.s3.url,
            "SANDSCOPE_PUBLIC_URL": self.url,
            "SANDSCOPE_ALLOWED_HOSTS": "127.0.0.1",
            "SANDSCOPE_MIN_FREE_DISK_BYTES": str(RESERVE_BYTES),
        }
        postgres = servers.postgres(self.outside, max_wal_size="128MB")
        self._run(postgres=postgres, redis=servers.redis(self.outside), s3=self._seaweed(weed))
        subprocess.run(sandscope("migrate"), env=self.env, check=True)
        eventually(self._make_bucket, timeout=120)
        self.webs = [Address("127.0.0.1", free_port()) for _ in range(2)]
        self._run(
            **{
                f"web{n}": self._role("web", "--port", web.port, ready=web.accepts)
                for n, web in enumerate(self.webs, 1)
            },
            **{f"worker{n}": self._role("worker") for n in (1, 2)},
            beat=self._role("beat"),
            nginx=self._nginx(nginx),
        )
        self._run(**{name: self._node(name) for name in ("node1", "node2", "node3")})
        eventually(lambda: len(self.online_nodes()) == 3)
        stopping = threading.Event()
        keeper = threading.Thread(target=self._keep_alive, args=[stopping])
        keeper.start()
        self._cleanup.callback(keeper.join)
        self._cleanup.callback(stopping.set)

    def online_nodes(self):
        listed = self.core.get("/core/v1/sandbox/nodes").json().get("data", [])
        return {node["name"] for node in listed if node["online"]}

    def _keep_alive(self, stopping):
        while not stopping.wait(0.2):
            for name, part in self.parts.items():
                if name not in self.held:
                    part.keep_alive()

    def _run(self, **parts):
        for name, part in parts.items():
            part.name, part.log = name, self.folder / f"{name}.log"
        self.parts |= parts
        self._cleanup.callback(children.stop_all, list(parts.values()))
        children.start_all(list(parts.values()))

    def _role(self, *arguments, ready=lambda: True, **env):
        return Child(name="", command=sandscope(*arguments), env=self.env | env, is_ready=ready)

    def _node(self, name):
        made = self.core.post("/core/v1/sandbox/nodes", json={"name": name}).json()
        self.node_ids[name] = made["id"]
        # They share this machine's Docker engine, so each watches only what is registered on it.
        options = ["--core", self.url, "--state-dir", self.folder / name, "--discover", "off"]
        return self._role(
            "node", *options, SANDSCOPE_NODE_KEY=made["key"], SSL_CERT_FILE=str(self.certificate)
        )

    def _seaweed(self, weed):
        (self.folder / "s3").mkdir()
        options = {
            "dir": self.folder / "s3",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.port": self.s3.port,
        }
        options |= {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
        options |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
        options |= {"master.volumeSizeLimitMB": 64, "volume.max": 50, "volume.preStopSeconds": 0}
        options |= {"master.telemetry": "false", "s3.port.iceberg": 0}
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        return Child(name="", command=command, env=AWS, stop_signal=signal.SIGKILL, is_ready=self.s3.accepts)

    def _bucket(self):
        names = {name.lower(): value for name, value in AWS.items() if "KEY" in name}
        return boto3.client("s3", endpoint_url=self.s3.url, region_name="us-east-1", **names)

    def _make_bucket(self):
        try:
            return self._bucket().create_bucket(Bucket="logs")
        except BotoCoreError, ClientError:
            return None

    def _nginx(self, nginx):
        site = NGINX_SITE.read_text().replace("listen 443", f"listen 127.0.0.1:{self.port}")
        site = site.replace(":8001", f":{self.webs[0].port}").replace(":8002", f":{self.webs[1].port}")
        temporary = "".join(
            f"{kind}_temp_path nginx-temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}\n"
            f"http {{ access_log off; {temporary}\n{site.replace('/etc/sandscope', str(self.folder))} }}"
        )
        command = [nginx, "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]
        return Child(name="", command=command, is_ready=Address("127.0.0.1", self.port).accepts)

    def _make_certificate(self):
        command = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=sandscope -addext"
        openssl = [program("openssl"), *command.split(), "subjectAltName=IP:127.0.0.1"]
        subprocess.run(openssl, cwd=self.folder, check=True, capture_output=True)
        return self.folder / "tls.crt"

    def _mount_disk(self):
        self.disk.mkdir()
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", self.disk]
        ).returncode:
            missing("the right to mount a small file system")
        self._cleanup.callback(subprocess.run, ["umount", "--lazy", self.disk])
