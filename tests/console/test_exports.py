# ruff: noqa: F811
import re

from destinations.models import Destination, Webhook
from tests.destinations.conftest import SECRET, clock, collector, create, export, write  # noqa: F401

FORM = {
    "signals": ["logs"],
    "kinds": ["output"],
    "protocol": "http/json",
    "compression": "gzip",
    "temporality": "delta",
}


def test_adding_editing_testing_and_deleting_a_destination(console, project, collector):
    assert b"glac destinations create" in console.get("/destinations").content
    form = FORM | {
        "project": project.id,
        "name": "sink",
        "endpoint": collector.url,
        "headers": f"\r\nAuthorization: {SECRET}\r\n",
    }
    collector.answer = lambda call: (400, {}, b"<script>no</script>")
    refused = console.post("/destinations/new", form).content.decode()
    assert "&lt;script&gt;no" in refused and SECRET not in refused
    collector.answer = lambda call: 200
    path = console.post("/destinations/new", form).url
    console.post(f"{path}/edit", form | {"headers": "", "apps": "api, web"})
    assert (
        b"took a test record"
        in console.post(f"{path}/test", HTTP_REFERER=f"http://testserver{path}", follow=True).content
    )
    assert (collector.calls[-1].headers["Authorization"], Destination.objects.get().apps) == (
        SECRET,
        ["api", "web"],
    )
    admin = f"/admin/destinations/destination/{Destination.objects.get().id}/change/"
    for page in map(console.get, ("/destinations", path, f"{path}/edit", admin)):
        assert b"sink" in page.content and SECRET.encode() not in page.content
    console.post(f"{path}/delete")
    assert not Destination.objects.exists()


def test_a_replay_is_offered_after_an_outage(create, console, viewer, app, collector, clock):
    path = f"/destinations/{create()['id']}"
    write(app, "lost")
    clock.shift(601)
    export()
    page = console.get(path).content.decode()
    assert "exporter_down" in page
    offered = dict(re.findall(r'type="hidden" name="(since|until)" value="([^"]+)"', page))
    assert viewer.post(f"{path}/replay", offered).status_code == 403
    console.post(f"{path}/replay", offered)
    export()
    assert collector.messages.count("lost") == 1
    assert b"1 sent" in viewer.get(path).content


def test_a_webhooks_secret_is_shown_once(console, project, collector):
    form = {"project": project.id, "url": f"{collector.url}/private-part", "events": "alert.*, destination.*"}
    assert b"whsec_" in console.post("/destinations/webhooks", form).content
    path = f"/destinations/webhooks/{Webhook.objects.get().id}"
    console.post(path, {"name": "on-call", "events": "*", "format": "slack"})
    refused = console.post(path, {"name": "refused", "events": "Not An Event"})
    assert refused.context["form"].errors == {"events": ["Give event types, such as alert.* or *."]}
    console.post(f"{path}/test")
    assert collector.calls[0].path == "/private-part" and b'"text"' in collector.calls[0].body
    for page in map(console.get, ("/destinations/webhooks", path)):
        assert b"on-call" in page.content and not re.search(b"whsec_|private-part", page.content)
