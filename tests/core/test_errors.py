import pytest
from django.db import OperationalError

from core import keys
from tests.conftest import client_with


@pytest.mark.parametrize("secret", ["", "wrong", "é"])
def test_the_core_api_needs_the_core_key(install, secret):
    refused = client_with(secret).get("/core/v1/projects")
    assert (refused.status_code, refused.json()["error"]["code"]) == (401, "invalid_admin_key")
    assert refused["Cache-Control"] == "no-store"


def test_each_key_serves_only_its_own_api(operator, member):
    assert member.get("/core/v1/projects").status_code == 401
    assert operator.get("/v1/apps").status_code == 401


@pytest.mark.parametrize("path", ["/v1/nothing", "/v1/apps/", "/v1/apps/a%00b"])
def test_an_unknown_path_is_json_and_never_a_redirect(member, path):
    response = member.get(path)
    assert (response.status_code, response.json()["error"]["type"]) == (404, "not_found_error")


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"null", b'{"name": "\xff"}', b'{"name": "a\\u0000"}', b"[" * 100_000],
    ids=["cut", "list", "null", "not UTF-8", "NUL", "deep"],
)
def test_a_bad_body_is_a_400(operator, body):
    response = operator.post("/core/v1/projects", body, content_type="application/json")
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_body_with_a_bom_and_curls_default_type_is_read(operator):
    body, form = b'\xef\xbb\xbf{"name": "shop"}\r\n', "application/x-www-form-urlencoded"
    assert operator.post("/core/v1/projects", body, content_type=form).json()["name"] == "shop"


def test_a_storage_error_is_a_503_that_quotes_nothing(member, monkeypatch, caplog):
    def fail(secret):
        raise OperationalError("row (canary)")

    monkeypatch.setattr(keys, "find_key", fail)
    response = member.get("/v1/apps")
    assert (response.status_code, response["Retry-After"]) == (503, "2")
    assert "canary" not in response.text + caplog.text
