"""Django stores a whole request body before any view runs, so the size limit has to come first."""

from typing import Any

import msgspec
from django.conf import settings

from core.errors import TooLarge


def limit_body(application: Any) -> Any:
    async def limited(scope: dict[str, Any], receive: Any, send: Any) -> None:
        limit, received = settings.MAX_BODY_BYTES, 0

        async def refuse() -> None:
            error = TooLarge(f"The request body is over {limit // 2**20} MiB. Send it in parts.")
            headers = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
            await send({"type": "http.response.start", "status": error.status, "headers": headers})
            await send({"type": "http.response.body", "body": msgspec.json.encode(error.envelope())})

        async def counted() -> dict[str, Any]:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                await refuse()
                return {"type": "http.disconnect"}
            return message

        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
            await refuse()
        else:
            await application(scope, counted, send)

    return limited
