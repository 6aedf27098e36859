"""What Core tells edges and machines, and what it takes from them."""

import pytest

from core import applications, nodes, projects
from core.audit import SYSTEM
from core.models import Instance
from telemetry.metrics.models import Fresh
from telemetry.node.gateway.table import Offer, Peak, SpanBatch, TableWanted
from telemetry.routing import calls, tables
from telemetry.traces.models import SpanCounter
from telemetry.traces.records import SpanRecord

LIFECYCLE = {"idle_seconds": 5, "template": {"image": "web", "port": 80, "env": {"SECRET": "hush"}}}


def machine(name, **options):
    node, _ = nodes.create_node(name, actor=SYSTEM, **options)
    calls.get_table(node, TableWanted(address=f"{name}.test:8100"))
    return node


def register(app, node=None):
    return applications.register_instance(app, address="127.0.0.1:3000", node=node, actor=SYSTEM)


def offers(app):
    return [(hop.name, hop.offer) for hop in tables.route_of(app).machines]


def test_only_an_app_with_an_address_or_a_template_is_reachable(app, node):
    Instance.objects.create(app=app, node=node)
    applications.update_app(app, {"lifecycle": {"idle_seconds": 5, "template": None}}, actor=SYSTEM)
    assert tables.route_of(app) is None
    instance = register(app)
    assert tables.route_of(app).hosts == ["api.acme.localhost"]
    applications.remove_instance(instance, actor=SYSTEM)
    assert tables.route_of(app) is None
    applications.update_app(app, {"lifecycle": LIFECYCLE}, actor=SYSTEM)
    assert tables.route_of(app)


def test_each_host_has_one_app(app, project, settings):
    settings.GATEWAY_DOMAIN = "apps.test"
    twin = applications.create_app(project, "API", actor=SYSTEM, hosts=["web.acme.apps.test", "shop.test"])
    web = applications.create_app(project, "web", actor=SYSTEM)
    for each in (app, twin, web):
        register(each)
    hosts = [tables.route_of(each).hosts for each in (app, twin, web)]
    assert hosts == [["api.acme.apps.test"], ["web.acme.apps.test", "shop.test"], []]


def test_an_instance_is_made_only_where_none_runs_or_sleeps(app):
    first, second = machine("first"), machine("second")
    applications.update_app(app, {"lifecycle": LIFECYCLE}, actor=SYSTEM)
    assert {offer for _, offer in offers(app)} == {Offer.MAKE}
    instance = register(app, second)
    assert (offers(app), tables.machine_table(first).routes) == ([("second", Offer.RUNNING)], [])
    Instance.objects.filter(id=instance.id).update(state="stopped", managed=True)
    assert offers(app) == [("second", Offer.WAKE)]
    applications.update_app(app, {"lifecycle": None}, actor=SYSTEM)
    assert offers(app) == [("second", Offer.DOWN)]
    nodes.remove_node(second, actor=SYSTEM)
    assert tables.route_of(app) is None


def test_a_token_is_for_one_app_on_one_machine(app, project, node):
    both = [machine("first"), machine("second")]
    for each in (app, applications.create_app(project, "web", actor=SYSTEM)):
        for where in both:
            register(each, where)
    given = [hop.token for route in tables.edge_table(node).routes for hop in route.machines]
    assert sorted(given) == sorted(
        {token for each in both for route in tables.machine_table(each).routes for token in route.tokens}
    )
    assert len(given) == 4


def test_a_machine_believes_an_edge_only_while_its_key_may_serve_the_app(app):
    holder = machine("holder")
    register(app, holder)
    kept, narrowed, revoked = edges = [nodes.create_node(name, actor=SYSTEM)[0] for name in "abc"]
    tokens = [tables.edge_table(edge).routes[0].machines[0].token for edge in edges]
    assert set(tables.machine_table(holder).routes[0].tokens) == set(tokens)
    nodes.limit_node(narrowed, [], actor=SYSTEM)
    nodes.remove_node(revoked, actor=SYSTEM)
    assert tables.machine_table(holder).routes[0].tokens == tokens[:1]
    assert tables.edge_table(kept).routes[0].machines[0].token == tokens[0]


def test_an_edge_gets_no_template_and_no_instances(app, node):
    applications.update_app(app, {"lifecycle": LIFECYCLE}, actor=SYSTEM)
    register(app, machine("first"))
    assert "hush" not in repr(tables.edge_table(node))
    assert "3000" not in repr(tables.edge_table(node))


def test_an_unchanged_table_is_not_sent_again(app, node):
    table = calls.get_table(node, TableWanted(address="here:1"))
    assert calls.get_table(node, TableWanted(table.digest, "here:1")) is None
    register(app)
    assert len(calls.get_table(node, TableWanted(table.digest, "here:1")).routes) == 1


@pytest.mark.parametrize("lifecycle", [None, LIFECYCLE])
def test_a_limited_node_learns_and_says_nothing_of_other_projects(app, project, lifecycle):
    applications.update_app(app, {"lifecycle": lifecycle}, actor=SYSTEM)
    register(app)
    Fresh.objects.all().delete()
    limited = machine("limited", projects=[projects.create_project("rival", actor=SYSTEM)])
    assert tables.edge_table(limited).routes == tables.machine_table(limited).routes == []

    span = SpanRecord(app_id=app.id, trace_id="a" * 32, span_id="b" * 16, name="GET", start_ns=1, end_ns=2)
    calls.take_spans(limited, SpanBatch(project.id, [span], 5))
    calls.take_peaks(limited, [Peak(app.id, 60, 9)])
    assert (project.spans.count(), SpanCounter.objects.count(), Fresh.objects.count()) == (0, 0, 0)


def test_dropped_spans_are_counted(app, project):
    calls.take_spans(machine("first"), SpanBatch(project.id, [], 5))
    assert SpanCounter.objects.get(project=project).dropped == 5
