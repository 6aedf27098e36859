"""Secrets are changed as docs/security.md says, on a real install."""

import subprocess

from core.stack.roles import sandscope
from tests.support.receiver import Receiver
from tests.support.stack import Stack

# As `openssl rand -base64 32` gives most keys: not in the URL-safe alphabet.
NEW_KEY = "+/" + "A" * 41 + "="


def run(stack, *arguments):
    return subprocess.run(sandscope(*arguments), env=stack.env, capture_output=True, text=True, check=True)


def test_credentials_outlive_a_new_key_and_a_restore(tmp_path):
    stack = Stack(tmp_path / "old", "--discover", "off", SANDSCOPE_CORE_KEY="")
    secrets = stack.folder / "data/secrets"
    keys = secrets / "encryption_keys"
    with Receiver() as receiver:
        with stack:
            stack.core = stack.client((secrets / "core_key").read_text().strip())
            member = stack.member()
            destination = {"name": "d", "endpoint": receiver.url, "headers": {"Authorization": "Basic abc"}}
            assert member.post("/v1/destinations", json=destination).status_code == 201

        assert "only one key" in run(stack, "manage", "rotate_secrets").stderr
        keys.write_text(f"{NEW_KEY},{keys.read_text()}")
        rotated = run(stack, "manage", "rotate_secrets")
        assert (rotated.stdout, rotated.stderr) == ("Encrypted 1 with the first key.\n", "")
        keys.write_text(NEW_KEY)
        (secrets / "core_key").unlink()
        run(stack, "backup", tmp_path / "backup.tar")

        restored = Stack(tmp_path / "new", "--discover", "off", SANDSCOPE_CORE_KEY="")
        run(restored, "restore", tmp_path / "backup.tar")
        receiver.calls.clear()
        with restored:
            assert restored.client(member.secret).post("/v1/destinations/d/test").status_code == 200
            assert {call.headers["Authorization"] for call in receiver.calls} == {"Basic abc"}
            new_core_key = (secrets / "core_key").read_text().strip()
            assert restored.client(new_core_key).get("/core/v1/projects").status_code == 200
            assert restored.client(stack.core.secret).get("/core/v1/projects").status_code == 401
