"""Private servers for the test run, and the fixed cast."""

import signal
from importlib import import_module

import pytest
from django.apps import apps
from django.conf import settings as django_settings
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from rest_framework.test import APIClient

from core import applications, keys, live, projects, sessions, setup
from core.audit import SYSTEM
from core.models import Node
from core.stack import children, servers
from diagnostics.alerts.models import Rule

pytest_plugins = ["tests.support.fixtures"]

# A run in the background ignores Ctrl-C, and the processes that tests send it to would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def private_servers():
    both = [servers.postgres(django_settings.HOME, fsync="off"), servers.redis(django_settings.HOME)]
    try:
        children.start_all(both)
        yield
    finally:
        children.stop_all(both)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(private_servers):
    """Each test process has its own server, so the database needs no suffix."""


@pytest.fixture
def install(db):
    """What a first start makes. For a test that commits, add `@pytest.mark.django_db(transaction=True)`."""
    live.redis().flushall()
    setup.prepare_install()
    # A test that commits empties every table, also of what migrations put there.
    if not Rule.objects.exists():
        import_module("diagnostics.alerts.migrations.0002_first_rules").add_rules(apps, None)


def client_with(secret):
    client = APIClient()
    client.default_format = "json"
    client.credentials(HTTP_AUTHORIZATION=f"Bearer {secret}", HTTP_X_AGENT_SERVICE_TOKEN=secret)
    client.secret = secret
    return client


def key_client(project, scopes=("read", "write", "admin"), **options):
    key, secret = keys.issue_key(project, name="test", scopes=scopes, actor=SYSTEM, **options)
    client = client_with(secret)
    client.key = key
    return client


@pytest.fixture
def operator(install):
    """Holds the Core key."""
    return client_with(django_settings.CORE_KEY)


@pytest.fixture
def project(install):
    return projects.create_project("acme", actor=SYSTEM)


@pytest.fixture
def member(project):
    """Holds a key of `project` with every scope."""
    return key_client(project)


@pytest.fixture
def reader(project):
    return key_client(project, ["read"])


@pytest.fixture
def outsider(install):
    """Holds a key of another project with every scope."""
    return key_client(projects.create_project("rival", actor=SYSTEM))


@pytest.fixture
def app(project):
    return applications.create_app(project, "api", actor=SYSTEM)


@pytest.fixture
def session(project):
    return sessions.create_session(project, name="builder")


@pytest.fixture
def node(install):
    return Node.objects.get(is_local=True)
