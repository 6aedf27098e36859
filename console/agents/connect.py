"""Issues a key, and says how to point an agent or a node at this install."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages import actor_of, base_url, operator_page
from core import keys, nodes
from core.models import Key, Project


class AgentKeyForm(forms.Form):
    project = forms.ModelChoiceField(
        Project.objects.order_by("name"), empty_label=None, to_field_name="name", initial=Project.DEFAULT
    )
    user_id = forms.CharField(label="User", max_length=200, initial="owner")


class NodeKeyForm(forms.Form):
    name = forms.CharField(label="Machine's name", max_length=200)


@operator_page
def connect_page(request: HttpRequest) -> HttpResponse:
    issuing = request.POST.get("issue")
    agent_form = AgentKeyForm(request.POST if issuing == "agent" else None)
    node_form = NodeKeyForm(request.POST if issuing == "node" else None)
    url = urlsplit(base_url(request))
    context = {
        "agent_form": agent_form,
        "node_form": node_form,
        "loopback": _is_loopback(url.hostname or ""),
        "port": url.port or (443 if url.scheme == "https" else 80),
    }
    if agent_form.is_valid():
        _, context["key"] = keys.issue_key(
            **agent_form.cleaned_data,
            name="Agent telemetry",
            scopes=[Key.Scope.WRITE],
            actor=actor_of(request),
        )
    if node_form.is_valid():
        _, context["node_key"] = nodes.create_node(node_form.cleaned_data["name"], actor=actor_of(request))
    return render(request, "console/agents/connect.html", context)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
