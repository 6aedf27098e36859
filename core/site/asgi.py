import os
from importlib import import_module
from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import re_path

from core.site.api_handler import ApiHandler
from core.site.body_limit import limit_body
from core.site.static import serve_static

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "core.site.settings")
django_application = get_asgi_application()

# Each has `http_routes` and `websocket_routes`: what Channels serves for it, ahead of Django's views.
routings = [
    import_module(name)
    for name in ("telemetry.link.routing", "telemetry.routing.feed", "diagnostics.routing")
]
http_routes = [route for routing in routings for route in routing.http_routes]
websocket_routes = [route for routing in routings for route in routing.websocket_routes]
handler: Any = ApiHandler(serve_static(django_application))
views: Any = re_path("", handler)

application = ProtocolTypeRouter(
    {
        "http": limit_body(URLRouter([*http_routes, views])),
        "websocket": URLRouter(websocket_routes),
    }
)
