import pytest
from django.contrib.auth.models import User
from redis import Redis

from console import signin


@pytest.fixture(autouse=True)
def ada(install):
    return User.objects.create_user("ada", password="right password", is_staff=True)


def attempt(client, password, name="ada", path="/login", address="10.0.0.1", **fields):
    return client.post(path, {"username": name, "password": password, **fields}, REMOTE_ADDR=address)


def test_signing_in_leads_back_to_the_page(client):
    assert client.get("/?a=1").url == "/login?next=/%3Fa%3D1"
    assert attempt(client, "right password", next="/?a=1").url == "/?a=1"
    assert client.get("/").status_code == 200


def test_signing_in_never_leads_elsewhere(client):
    assert attempt(client, "right password", next="https://example.com/").url == "/"


@pytest.mark.parametrize("path", ["/login", "/admin/login/"])
def test_five_failures_stop_even_the_right_password(client, path):
    for _ in range(5):
        assert "Wrong username or password" in attempt(client, "wrong", path=path).text
    refused = attempt(client, "right password")
    assert refused.status_code == 429
    assert 0 < int(refused["Retry-After"]) <= 300
    assert client.get("/").status_code == 302
    assert attempt(client, "right password", address="10.0.0.2").status_code == 302


def test_successes_are_not_counted(client, monkeypatch):
    monkeypatch.setattr(signin, "MAX_FOR_ADDRESS", 3)
    assert [attempt(client, "right password").status_code for _ in range(7)] == [302] * 7


def test_changing_names_or_addresses_is_limited_too(client, monkeypatch):
    monkeypatch.setattr(signin, "MAX_FOR_ADDRESS", 2)
    monkeypatch.setattr(signin, "MAX_FOR_NAME", 2)
    assert [attempt(client, "x", name=name).status_code for name in "abc"] == [200, 200, 429]
    assert [attempt(client, "x", address=f"10.1.0.{n}").status_code for n in range(3)] == [200, 200, 429]


def test_with_redis_down_operators_get_in_and_guesses_are_still_counted(client, monkeypatch, tmp_path):
    monkeypatch.setattr(
        signin.live, "redis", lambda: Redis(unix_socket_path=str(tmp_path / "none"), retry=None)
    )
    assert [attempt(client, "right password").status_code for _ in range(7)] == [302] * 7
    assert [attempt(client, "wrong").status_code for _ in range(6)] == [200] * 5 + [429]


def test_a_live_region_reloads_its_page_after_sign_out(console):
    console.post("/logout")
    assert console.get("/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_an_unknown_address_gets_our_page(client):
    response = client.get("/nowhere")
    assert response.status_code == 404
    assert "no page at this address" in response.text
