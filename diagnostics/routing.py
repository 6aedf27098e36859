from functools import cache
from typing import Any

from django.urls import path, re_path

from diagnostics.network.push import HealthSocket
lazy from diagnostics.network.socket_io import HealthServer


@cache
def _socket_io_server() -> Any:
    # Most installs never see a Socket.IO client, and need not load the library.
    return HealthServer()


async def socket_io(scope: Any, receive: Any, send: Any) -> None:
    await _socket_io_server()(scope, receive, send)


http_routes: list[Any] = [re_path(r"^socket\.io/?$", socket_io)]  # type: ignore[arg-type]
websocket_routes: list[Any] = [*http_routes, path("api/network/events", HealthSocket.as_asgi())]  # type: ignore[arg-type]
