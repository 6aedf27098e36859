"""The watched process.

It is forked first and held before its `exec`: Core needs its process id to open the session, and it needs
the session's token in its environment.
"""

import fcntl
import marshal
import os
import signal
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import NoReturn

# A terminal sends these to its whole foreground group, so the command already has them.
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
FORWARDED = (*KEYBOARD_SIGNALS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Child:
    def __init__(self, command: Sequence[str], descriptors: dict[int, int], *, terminal: int | None) -> None:
        """`descriptors` says what replaces 0, 1 or 2. A `terminal` becomes its controlling one."""
        self._own_terminal = terminal is not None
        self._ended = False
        waiting, self._release = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(self._release)
                _become(command, descriptors, terminal, waiting)
            finally:
                os._exit(126)
        os.close(waiting)
        for number in FORWARDED:
            # As under nohup: what the command will ignore, so do we.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._forward)

    def release(self, environment: dict[str, str]) -> None:
        with suppress(BrokenPipeError), os.fdopen(self._release, "wb") as pipe:
            pipe.write(marshal.dumps(environment))

    def wait(self) -> int:
        """Its exit code, or the negative of the signal that ended it."""
        _, status = os.waitpid(self.pid, 0)
        self._ended = True
        return os.waitstatus_to_exitcode(status)

    def _forward(self, number: int, _: FrameType | None) -> None:
        if self._ended:
            if number in KEYBOARD_SIGNALS:
                raise KeyboardInterrupt
        elif number not in KEYBOARD_SIGNALS or self._own_terminal or not _in_foreground():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _become(
    command: Sequence[str], descriptors: dict[int, int], terminal: int | None, waiting: int
) -> NoReturn:
    # Python changes these three, and an ignored signal would stay ignored in the command.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if terminal is not None:
        os.setsid()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for standard, replacement in descriptors.items():
        os.dup2(replacement, standard)
    with os.fdopen(waiting, "rb") as pipe:
        environment = marshal.load(pipe)
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError | ValueError)
        reason = error.strerror if isinstance(error, OSError) and not missing else "command not found"
        print(f"sandscope run: {command[0]}: {reason}", file=sys.stderr, flush=True)
        os._exit(127 if missing else 126)


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
