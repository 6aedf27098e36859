from django.conf import settings
from django.db import connection
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import live
from core.api.views import PublicView
from core.errors import Unavailable


class HealthView(PublicView):
    @extend_schema(responses=inline_serializer("Health", {"status": serializers.CharField()}))
    def get(self, request: Request) -> Response:
        """200 once the stack has started, while PostgreSQL and Redis answer. It needs no key."""
        if settings.HOME.starting_file.exists():
            raise Unavailable("Sandscope is starting.")
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
        live.redis().ping()
        return Response({"status": "ok"})
