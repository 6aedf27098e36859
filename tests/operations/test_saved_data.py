import json
import subprocess
from pathlib import Path

import pytest

from core.stack.roles import sandscope
from tests.operations.saved_data import read_in_a_new_install
from tests.support.stack import Stack

SAVED = sorted(Path(__file__).with_name("saved").iterdir())


def cut_to(shape, value):
    """A later version may add fields."""
    if isinstance(shape, dict) and isinstance(value, dict):
        return {key: cut_to(shape[key], value[key]) for key in shape if key in value}
    if isinstance(shape, list) and isinstance(value, list) and len(shape) == len(value):
        return list(map(cut_to, shape, value, strict=True))
    return value


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: folder.name)
def test_what_a_release_stored_opens_whole(folder):
    expected = json.loads((folder / "answers.json").read_text())
    assert cut_to(expected, json.loads(read_in_a_new_install(folder))) == expected


def test_a_restore_never_overwrites_an_install(stack):
    refused = subprocess.run(
        sandscope("restore", SAVED[0] / "backup.tar"), env=stack.env, capture_output=True
    )
    assert refused.returncode == 1
    assert b"already has data" in refused.stderr


def test_a_backup_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / "cut.tar").write_bytes((SAVED[0] / "backup.tar").read_bytes()[:20_000])
    refused = subprocess.run(
        sandscope("restore", tmp_path / "cut.tar"), env=Stack(tmp_path).env, capture_output=True
    )
    assert b"is not a whole Sandscope backup" in refused.stderr
