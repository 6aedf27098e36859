"""Django's PostgreSQL backend, with a health check that costs no round trip while all is well."""

import select
from typing import Any

import psycopg
from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        while True:
            connection = super().get_new_connection(conn_params)
            if not self.pool or _is_alive(connection):
                return connection
            self.pool.putconn(connection)


def _is_alive(connection: psycopg.Connection[Any]) -> bool:
    """An idle connection is silent until its server ends it, or TCP's keep-alive finds the server gone."""
    news = select.poll()
    news.register(connection, select.POLLIN)
    try:
        if news.poll(0):
            connection.execute("")
    except psycopg.OperationalError:
        connection.close()
    return not connection.closed
