"""Serves one port from several processes, which are forked from this one and so share what it has loaded.

This process accepts connections and deals them out in turn. On a shared socket, the kernel gives most of a
few long-lived connections to one process, and log senders make just such connections.
"""

import asyncio
import logging
import multiprocessing
import signal
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import uvicorn

from core import cores

logger = logging.getLogger(__name__)

# A process that fails as it starts is not forked again in a tight loop.
RESTART_SECONDS = 0.5


class _Server(uvicorn.Server):
    """Takes its connections from a channel, and ends when that closes."""

    def __init__(self, config: uvicorn.Config, channel: socket.socket) -> None:
        super().__init__(config)
        self.channel = channel
        self.adopting: set[asyncio.Task[Any]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        asyncio.get_running_loop().add_reader(self.channel, self._take)

    def _take(self) -> None:
        loop = asyncio.get_running_loop()
        message, descriptors, _, _ = socket.recv_fds(self.channel, 1, 1)
        if not message:
            loop.remove_reader(self.channel)
            self.should_exit = True
        for descriptor in descriptors:
            task = loop.create_task(self._adopt(socket.socket(fileno=descriptor)))
            self.adopting.add(task)
            task.add_done_callback(self.adopting.discard)

    async def _adopt(self, connection: socket.socket) -> None:
        protocol: Any = self.config.http_protocol_class
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol(self.config, self.server_state, self.lifespan.state), connection
            )
        except OSError:
            connection.close()


class _Process:
    def __init__(
        self, config: uvicorn.Config, inherited: list[socket.socket], number: int, count: int
    ) -> None:
        self.number = number
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.setblocking(False)

        def run() -> None:
            # Held here, they would keep the port taken and the channels open after the dealer has gone.
            for other in (*inherited, self.channel):
                other.close()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            cores.keep_to_share(number, count)
            _Server(config, theirs).run()

        self.process = multiprocessing.get_context("fork").Process(target=run)
        self.process.start()
        theirs.close()


def serve(config: uvicorn.Config, listener: socket.socket, count: int) -> None:
    """Until SIGINT or SIGTERM."""
    if count == 1:
        uvicorn.Server(config).run([listener])
        return
    config.load()
    listener.setblocking(False)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    running: deque[_Process] = deque()
    try:
        while True:
            for number in set(range(count)) - {one.number for one in running}:
                inherited = [listener, *(one.channel for one in running)]
                running.append(_Process(config, inherited, number, count))
            ready = wait([listener, *(one.process.sentinel for one in running)])
            for ended in [one for one in running if one.process.sentinel in ready]:
                ended.process.join()
                logger.warning("A web process ended with status %s; replacing it.", ended.process.exitcode)
                ended.channel.close()
                running.remove(ended)
                time.sleep(RESTART_SECONDS)
            if running:
                _deal(listener, running)
    finally:
        listener.close()
        for one in running:
            one.channel.close()
        for one in running:
            one.process.join()


def _deal(listener: socket.socket, running: deque[_Process]) -> None:
    try:
        connection, _ = listener.accept()
    except OSError:
        return
    with connection:
        while any(one.process.is_alive() for one in running):
            for _ in range(len(running)):
                running.rotate()
                with suppress(OSError):
                    socket.send_fds(running[0].channel, [b"."], [connection.fileno()])
                    return
            # Every channel is full. Later connections wait in the listener's queue.
            time.sleep(0.005)
