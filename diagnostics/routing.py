from django.urls import URLPattern

http_routes: list[URLPattern] = []
websocket_routes: list[URLPattern] = []
