"""The OpenAPI document, and a page to browse it. Neither needs a key."""

from functools import cache
from typing import Any

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularSwaggerSplitView
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import PublicView
from core.site.middleware import CONTENT_SECURITY_POLICY


@cache
def document() -> dict[str, Any]:
    return SchemaGenerator().get_schema(public=True)


class DocumentView(PublicView):
    @extend_schema(exclude=True)
    def get(self, request: Request) -> Response:
        return Response(document())


class BrowserView(SpectacularSwaggerSplitView):
    def finalize_response(self, request: Request, response: Response, *args: Any, **kwargs: Any) -> Response:
        # Swagger UI sets styles in place.
        response["Content-Security-Policy"] = f"{CONTENT_SECURITY_POLICY}; style-src 'self' 'unsafe-inline'"
        return super().finalize_response(request, response, *args, **kwargs)
