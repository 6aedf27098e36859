import json

import pyarrow as pa
import pytest

from core.home import new_key
from logs.masking import MASK, mask
from tests.logs.lines import messages, read, write

FILL = "aB3dE5gH7j" * 10
# Built from parts, so that no scanner takes this file for a leak.
SECRETS = [
    new_key("proj"),
    "AKIA" + "ABCDEFGH23456789",
    "AIza" + FILL[:35],
    "sk-ant-" + "api03-" + FILL[:90] + "-_AA",
    "sk-" + "proj-" + FILL[:60],
    "sk-" + FILL[:48],
    "ghp_" + FILL[:36],
    "github_pat_" + FILL[:82],
    "hf_" + FILL[:34],
    "xoxb-" + "123456789012-" + FILL[:24],
    "e2b_" + "0a" * 20,
]
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
BODY = [FILL[:64], "ab+/" * 16, "AQ=="]


def masked(text):
    return mask(pa.array([None, text])).to_pylist()[1]


@pytest.mark.parametrize("around", ["%s", "key=%s next", '{"k":"a\\n%s"}', "\x1b[31m%s\x1b[0m", "KEY_%s."])
def test_keys_are_masked(around):
    assert {masked(around % secret) for secret in SECRETS} == {around % MASK}


@pytest.mark.parametrize("name", ["AWS_SECRET_ACCESS_KEY=", "aws_secret_access_key     = "])
def test_an_aws_secret_is_masked_after_its_name(name):
    assert masked(f"{name}{FILL[:40]} x") == f"{name}{MASK} x"


@pytest.mark.parametrize(
    "text",
    [
        "task-" + FILL[:48],
        "pip install sk-learn-is-a-long-name-with-many-many-words",
        "pod sk-proj-frontend-deployment-7d9f8b6c5d-x2x4k ready",
        "GET /sk-admin-dashboard-settings-and-preferences",
        "ASIA is large, ghp_ is a prefix, password=hunter2",
        "sha256:" + "0a" * 32,
        f"expected a file that starts with {BEGIN} but found none",
        "-----BEGIN CERTIFICATE-----\n" + FILL[:64],
    ],
)
def test_ordinary_text_never_changes(text):
    assert masked(text) == text


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\\n", " "])
def test_a_private_key_on_one_line(separator):
    assert masked(separator.join([BEGIN, *BODY, END, "after"])) == f"{BEGIN}{MASK}{END}{separator}after"
    assert FILL[:64] not in masked(separator.join([BEGIN, *BODY]))


def test_masked_json_is_still_json():
    for value in (
        {"a": "\npm_" + FILL[:36]},
        {"SecretAccessKey": 10**45},
        {"a": f"secret_access_key=\n{FILL}"},
    ):
        assert json.loads(masked(json.dumps(value))) == value


def test_words_after_the_mention_of_a_key_are_not_masked(member, app):
    write(member, [f"expected {BEGIN}", " " * 200_000 + "!", f"expected {BEGIN}", "done"])
    write(member, [f"expected {BEGIN}", "ConnectionRefusedError", BEGIN, "/usr/local/lib/python3/site"])
    assert MASK not in messages(member)


def test_a_private_key_over_lines_and_writes(member, app):
    write(member, [BEGIN, BODY[0], {"message": "other", "instance": "b"}])
    write(member, [*BODY[1:], END, "after"])
    assert messages(member) == [BEGIN, MASK, "other", MASK, MASK, END, "after"]


def test_masking_covers_paths_and_attributes_and_can_be_turned_off(member, app):
    secret = SECRETS[0]
    write(member, [secret, {"kind": "request", "path": f"/?k={secret}", "token": secret}])
    assert secret not in json.dumps(read(member))
    member.patch("/v1/apps/api", {"logs": {"mask_secrets": False}})
    write(member, [secret])
    assert messages(member) == [MASK, f"/?k={MASK}", secret]
