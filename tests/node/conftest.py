import pytest

from core import nodes, setup
from core.audit import SYSTEM
from tests.node.rig import Agent, Web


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
    print(web.output)
