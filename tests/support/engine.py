"""Real containers on the engine at DOCKER_HOST, from an image made of the machine's static busybox."""

import io
import tarfile
import uuid
from contextlib import suppress

import docker

from tests.support.needs import missing, program

IMAGE = "sandscope-test:busybox"
APPLETS = "sh echo printf sleep seq cat head tail dd yes true false date httpd mkdir tr wget kill env"


class Containers:
    """Starts containers, and removes them afterwards."""

    def __init__(self):
        try:
            self.client = docker.from_env()
            self.client.ping()
        except docker.errors.DockerException, OSError:
            missing("a Docker engine")
        if not self.client.images.list(IMAGE):
            self.client.api.import_image_from_data(_busybox_tar(), *IMAGE.split(":"))
        self.started = []

    def run(self, script, *, name=None, network_mode="none", **options):
        """Runs a shell script. The options are those of `docker.containers.create`."""
        name = name or f"test-{uuid.uuid4().hex[:10]}"
        container = self.client.containers.create(
            IMAGE, ["sh", "-c", script], name=name, network_mode=network_mode, **options
        )
        self.started.append(container)
        container.start()
        return container

    def remove_all(self):
        for container in self.started:
            with suppress(docker.errors.APIError):
                container.remove(force=True)
        self.client.close()


def _busybox_tar():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(program("busybox"), "bin/busybox")
        for applet in APPLETS.split():
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    return archive.getvalue()
