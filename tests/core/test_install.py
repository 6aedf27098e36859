"""The installed package, run from another folder."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import program
from tests.support.stack import Stack

CHECKOUT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([program(os.environ.get("UV", "uv")), "--quiet", *arguments], cwd=CHECKOUT, check=True)


def wheel(folder):
    uv("build", "--out-dir", folder)
    return next(folder.glob("*.whl"))


def repository(folder):
    return f"git+file://{CHECKOUT}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, repository])
def test_an_install_serves_its_pages_and_static_files(tmp_path, source):
    uv("venv", tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", source(tmp_path / "dist"))
    with Stack(tmp_path / "elsewhere", "--discover", "off", program=tmp_path / "env/bin/sandscope") as stack:
        page = stack.core.get("/login")
        files = re.findall(r'"(/static/[^"]+)"', page.text)
        assert page.status_code == 200
        assert files
        for file in [*files, "/static/admin/css/base.css", "/openapi.json"]:
            assert stack.core.get(file).status_code == 200, file
