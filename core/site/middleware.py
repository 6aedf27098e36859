from collections.abc import Callable

from django.db import connection
from django.http import HttpRequest, HttpResponseBase

CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponseBase]


def finish_response(get_response: Handler) -> Handler:
    """Sets the headers that every response has.

    This is synchronous and comes last on purpose: Django then runs all middleware and the view in one
    thread, instead of changing threads twice for each middleware.
    """

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        if response.streaming and not connection.in_atomic_block:
            # A stream can stay open for days, so its connection goes back to the pool now.
            connection.close()
        return response

    return middleware
