"""Serves API requests with the same URLs and views as Django's ASGI handler, at less cost.

That handler starts a thread for each request and changes threads several times, which takes longer than
most API calls do. This one makes one hop, to a thread that stands by. It also leaves out the middleware
that only a signed-in browser needs.
"""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core import signals
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpRequest, HttpResponseBase
from django.middleware.clickjacking import XFrameOptionsMiddleware
from django.middleware.security import SecurityMiddleware
from django.urls import ResolverMatch, resolve

from core.api.errors import API_PREFIXES
from core.site.middleware import finish_response

# Made as they are needed. Far more than there are database connections, since some views wait on others.
MAX_THREADS = 200

# Writers post to the same few paths over and over.
_resolve = lru_cache(maxsize=256)(resolve)


class ApiHandler(ASGIHandler):
    chunk_size = 2**20

    def __init__(self, other_requests: Any) -> None:
        self._view_middleware = self._template_response_middleware = self._exception_middleware = ()
        chain: Any = convert_exception_to_response(self._get_response)  # type: ignore[attr-defined]
        self._middleware_chain = SecurityMiddleware(XFrameOptionsMiddleware(finish_response(chain)))
        self.other_requests = other_requests
        self.threads = ThreadPoolExecutor(MAX_THREADS, "api")

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if not scope["path"].startswith(API_PREFIXES) or _body_may_be_large(dict(scope["headers"])):
            await self.other_requests(scope, receive, send)
            return
        parts, more = [], True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            parts.append(message.get("body", b""))
            more = message.get("more_body", False)
        # Not `sync_to_async`: its copy of the context would have Django set up a new connection object.
        loop = asyncio.get_running_loop()
        response = await loop.run_in_executor(self.threads, self._respond, scope, b"".join(parts))
        if response.streaming:
            await self._stream(response, receive, send)
        else:
            await self.send_response(response, send)
            response.content = b""  # type: ignore[attr-defined]

    def resolve_request(self, request: HttpRequest) -> ResolverMatch:
        request.resolver_match = _resolve(request.path_info)
        return request.resolver_match

    def _respond(self, scope: Any, body: bytes) -> HttpResponseBase:
        signals.request_started.send(sender=type(self), scope=scope)
        try:
            # A view is in a reference cycle, and would hold its body and its answer until a collection.
            with io.BytesIO(body) as stream:
                request, refusal = self.create_request(scope, stream)
                return refusal or self.get_response(request)  # type: ignore[arg-type]
        finally:
            # This gives the thread's database connection back.
            signals.request_finished.send(sender=type(self))

    async def _stream(self, response: HttpResponseBase, receive: Any, send: Any) -> None:
        async with ThreadSensitiveContext():
            sending = asyncio.create_task(self.send_response(response, send))
            # With the body read, the next message can only say that the client has gone.
            gone = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([sending, gone], return_when=asyncio.FIRST_COMPLETED)
            finally:
                gone.cancel()
                sending.cancel()
                await asyncio.wait([sending])
                await sync_to_async(response.close)()
            if not sending.cancelled():
                sending.result()


def _body_may_be_large(headers: dict[bytes, bytes]) -> bool:
    """Such a body waits on disk, which Django's handler sees to."""
    size = int(headers.get(b"content-length", 0))
    return b"transfer-encoding" in headers or size > settings.FILE_UPLOAD_MAX_MEMORY_SIZE
