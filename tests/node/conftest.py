import pytest

from core import nodes, setup, sql
from core.audit import SYSTEM
from core.models import Node
from tests.node.rig import Agent, Web
from tests.support.needs import eventually

OTHERS_AT_WORK = """
    SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND backend_type = 'client backend' AND state <> 'idle'
"""


@pytest.fixture(scope="package")
def web(django_db_setup, tmp_path_factory):
    started = Web(tmp_path_factory.mktemp("web")).start()
    yield started
    started.kill()


@pytest.fixture
def start_node(transactional_db, web, tmp_path):
    """Adds a node, and runs it."""
    setup.prepare_install()
    started = []

    def start(*arguments, **env):
        node, key = nodes.create_node("far", actor=SYSTEM)
        started.append(Agent(tmp_path / f"node{len(started)}", web.url, node, key, *arguments, **env).start())
        return started[-1].ready()

    yield start
    for agent in started:
        agent.kill()
        print(agent.output)
    # The web process may still be at a node's last call, which would deadlock with emptying the tables.
    linked = Node.objects.filter(id__in=[agent.node.id for agent in started]).exclude(channel="")
    eventually(lambda: not linked.exists() and not sql.rows(OTHERS_AT_WORK))
    print(web.output)
