from typing import Any

from django.urls import path

from telemetry.link.consumer import NodeConsumer
from telemetry.node.protocol import PATH

application: Any = NodeConsumer.as_asgi()

http_routes: list[Any] = []
websocket_routes = [path(PATH.removeprefix("/"), application)]
