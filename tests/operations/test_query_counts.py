"""No list or page makes more queries as the install grows."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from core import applications, nodes, projects, sessions
from core.audit import SYSTEM
from tests.conftest import key_client
from tests.diagnostics.reports import receipt, report
from tests.logs.lines import body_of, write
from tests.operations.test_isolation import CALLS, PAGES, fill


def grow(project, member, numbers):
    for number in numbers:
        name = f"n{number}"
        projects.create_project(name, actor=SYSTEM)
        node, _ = nodes.create_node(name, actor=SYSTEM)
        session = sessions.create_session(project, name=name)
        sessions.register_allocation(
            session, provider_type="docker", native_id=name, state="running", node=node
        )
        app = applications.create_app(project, name, actor=SYSTEM)
        applications.register_instance(app, address="127.0.0.1:1", node=node, actor=SYSTEM)
        key_client(project)
        write(member, ["hello"], f"/v1/apps/{name}/logs")
        report(member, name, receipt(), sessionId=str(session.id))


def test_query_counts_do_not_grow_with_the_data(project, member, operator, admin_client):
    reads = {
        route: member if route.startswith(("v1/", "api/")) else operator for m, route in CALLS if m == "get"
    }
    reads |= {route: admin_client for route in PAGES if not route.startswith("admin/")}

    def counts():
        counted = {}
        for route, client in reads.items():
            with CaptureQueriesContext(connection) as queries:
                body_of(client.get(fill(route, project_id=project.id)))
            counted[route] = len(queries)
        return counted

    grow(project, member, range(2))
    few = counts()
    grow(project, member, range(2, 8))
    assert {route: (few[route], count) for route, count in counts().items() if count > few[route]} == {}
