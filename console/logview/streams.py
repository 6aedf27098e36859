"""A stream is a request that outlasts its check, so it has to be checked again."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from django.contrib import auth
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse

from core.live import in_database

IDLE_CHECK_SECONDS = 2


def until_sign_out(request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
    """Nothing is sent after the operator signs out, is removed, or has their password changed."""
    if isinstance(response, StreamingHttpResponse):
        chunks: Any = response.streaming_content
        response.streaming_content = _while_signed_in(request, chunks)
    return response


async def _while_signed_in(request: HttpRequest, chunks: AsyncGenerator[bytes]) -> AsyncIterator[bytes]:
    coming = asyncio.ensure_future(anext(chunks, None))
    try:
        while True:
            await asyncio.wait([coming], timeout=IDLE_CHECK_SECONDS)
            # Only a chunk that was read before the check may follow it.
            ready = coming.done()
            if not await in_database(_signed_in, request):
                return
            if ready:
                if (chunk := coming.result()) is None:
                    return
                yield chunk
                coming = asyncio.ensure_future(anext(chunks, None))
    finally:
        coming.cancel()
        await asyncio.wait([coming])
        await chunks.aclose()


def _signed_in(request: HttpRequest) -> bool:
    again = HttpRequest()
    again.session = type(request.session)(request.session.session_key)
    return auth.get_user(again).is_authenticated
