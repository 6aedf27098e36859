"""Starts child processes, restarts those that die, and stops them all."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

PR_SET_PDEATHSIG = 1
READY_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 10
MAX_RESTART_DELAY_SECONDS = 10
# A child that ran this long was healthy, so its next restart is prompt.
STEADY_SECONDS = 30


@dataclass(kw_only=True)
class Child:
    name: str
    command: Sequence[str | Path]
    env: dict[str, str] = field(default_factory=dict)
    # Where its output goes. By default its errors go where ours do, and the rest nowhere.
    log: Path | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    is_ready: Callable[[], bool] = lambda: True

    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0.0
    restart_delay: float = 0.0
    restart_at: float | None = None

    def start(self) -> None:
        output = self.log.open("ab") if self.log else None
        self.process = subprocess.Popen(
            self.command,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            stdout=output or subprocess.DEVNULL,
            stderr=output,
            # Its own session keeps Ctrl-C from it, so that we can stop children in order.
            start_new_session=True,
            preexec_fn=self._end_with_parent if sys.platform == "linux" else None,
        )
        self.started_at, self.restart_at = time.monotonic(), None
        if output:
            output.close()

    def _end_with_parent(self) -> None:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(self.stop_signal))

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + READY_TIMEOUT_SECONDS
        while not self.is_ready():
            if not self.running or time.monotonic() > deadline:
                where = f"read {self.log}" if self.log else "its messages are above"
                raise click.ClickException(f"{self.name} did not start: {where}.")
            time.sleep(0.05)

    def keep_alive(self) -> None:
        if self.process is None or self.running:
            return
        now = time.monotonic()
        if self.restart_at is None:
            steady = now - self.started_at > STEADY_SECONDS
            self.restart_delay = (
                0 if steady else min(self.restart_delay * 2 or 0.5, MAX_RESTART_DELAY_SECONDS)
            )
            self.restart_at = now + self.restart_delay
            click.echo(f"{self.name} ended with status {self.process.returncode}; restarting it.", err=True)
            self._kill_group(self.process)
        if now >= self.restart_at:
            self.start()

    def ask_to_stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)

    def wait_until_stopped(self) -> None:
        if self.process is None:
            return
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_TIMEOUT_SECONDS)
        if self.restart_at is None:
            self._kill_group(self.process)
        self.process.wait()

    @staticmethod
    def _kill_group(process: subprocess.Popen[bytes]) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def start_all(children: Sequence[Child]) -> None:
    for child in children:
        child.start()
    for child in children:
        child.wait_until_ready()


def stop_all(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait_until_stopped()
