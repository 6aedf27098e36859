"""An app for the gateway to pass requests to. It runs in a thread of the test process."""

import asyncio
import hashlib
import threading

from aiohttp import WSMsgType, web


class Origin:
    """`seen` holds each request that reached it. `release()` lets those that wait go on."""

    def __init__(self, name="origin", on_request=None):
        self.name, self.on_request, self.seen, self.abandoned = name, on_request, [], []
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)

    def __enter__(self):
        self.thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self.loop).result()
        return self

    def __exit__(self, *exception):
        self.release()
        asyncio.run_coroutine_threadsafe(self.runner.cleanup(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def release(self):
        self.loop.call_soon_threadsafe(self.released.set)

    async def _start(self):
        self.released = asyncio.Event()
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        self.runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.address = f"127.0.0.1:{self.runner.addresses[0][1]}"

    async def _handle(self, request):
        self.seen.append(request)
        if self.on_request:
            self.on_request(request)
        try:
            return await getattr(self, f"at_{request.path.split('/')[1]}", self.echo)(request)
        except asyncio.CancelledError:
            self.abandoned.append(request.path)
            raise

    async def echo(self, request):
        digest, size = hashlib.sha256(), 0
        async for piece in request.content.iter_any():
            digest.update(piece)
            size += len(piece)
        answer = {"name": self.name, "method": request.method, "target": request.raw_path}
        return web.json_response(answer | {"size": size, "sha256": digest.hexdigest()})

    async def at_status(self, request):
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Sandbox-Said", "full")]
        return web.Response(status=int(request.path.split("/")[2]), headers=headers, body=b"body")

    async def at_bytes(self, request):
        return web.Response(body=b"x" * int(request.path.split("/")[2]))

    async def at_wait(self, request):
        await self.released.wait()
        return await self.echo(request)

    async def at_events(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        await self.released.wait()
        if "break" in request.query:
            request.transport.abort()
        await response.write(b"data: second\n\n")
        return response

    async def at_raw(self, request):
        """Answers with the bytes in the query, and hangs up."""
        request.transport.write(request.query["bytes"].encode())
        request.transport.close()
        return web.Response()

    async def at_crash(self, request):
        request.transport.abort()
        return web.Response()

    async def at_socket(self, request):
        socket = web.WebSocketResponse(protocols=["chat"])
        await socket.prepare(request)
        async for message in socket:
            if message.data == "bye":
                await socket.close(code=4001, message=b"done")
            elif message.type == WSMsgType.TEXT:
                await socket.send_str(message.data)
            else:
                await socket.send_bytes(message.data)
        return socket
