import pytest
from django.contrib.auth.models import User
from django.test import Client
from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def client_of(user):
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def console(install):
    """Signed in as `admin`."""
    return client_of(User.objects.get(username="admin"))


@pytest.fixture
def viewer(install):
    """Signed in as a read-only operator."""
    return client_of(User.objects.create_user("viewer"))
