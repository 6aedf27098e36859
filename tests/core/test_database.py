import numpy as np
import psycopg
import pytest
from django.conf import settings
from django.db import connection

from core import sql


@pytest.mark.django_db(transaction=True)
def test_a_connection_that_the_server_ended_is_not_handed_out():
    [(before,)] = sql.rows("SELECT pg_backend_pid()")
    connection.close()
    ending = """
        SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE datname = %s AND pid <> pg_backend_pid()
    """
    with psycopg.connect(settings.HOME.database_url) as other:
        assert other.execute(ending, [connection.settings_dict["NAME"]]).fetchall()
    assert sql.rows("SELECT pg_backend_pid()") != [(before,)]


@pytest.mark.parametrize("values", [[], [0], [-(2**63), 2**63 - 1], [[1, 2, 3], [4, 5, 6]], [*range(500)]])
def test_numbers_arrive_as_an_array_of_their_shape(db, values):
    assert sql.rows("SELECT %s::bigint[]", [sql.bigints(np.array(values, np.int64))]) == [(values,)]
