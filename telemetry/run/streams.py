"""Passes a command's input and output on unchanged, and hands a copy of the output to a listener."""

import os
import select
import signal
import stat
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from telemetry.run.child import Child

NAMES = {1: "stdout", 2: "stderr"}
READ_BYTES = 2**16
# The most that a pipe can hold. More than this after the command's end comes from what it left running.
LAST_BYTES = 2**20

Listener = Callable[[str, bytes], None]


class Streams:
    """A command whose output is a terminal keeps that terminal, or gets one of its own to be recorded."""

    def __init__(self, *, record: bool) -> None:
        self.on_terminal = os.isatty(1)
        # What the command gets in place of 0, 1 and 2, and where what we read from it goes.
        self.descriptors: dict[int, int] = {}
        self._routes: dict[int, int] = {}
        self._master = self.terminal = None
        if self.on_terminal and record:
            self._master, self.terminal = os.openpty()
            termios.tcsetattr(self.terminal, termios.TCSANOW, termios.tcgetattr(1))
            self._copy_size()
            self.descriptors = {standard: self.terminal for standard in (0, 1, 2) if os.isatty(standard)}
            self._routes[self._master] = 1
        for standard in NAMES:
            if standard == 2 and not self.on_terminal and _one_file():
                self.descriptors[2] = self.descriptors[1]
            elif not (self.on_terminal and os.isatty(standard)):
                ours, self.descriptors[standard] = os.pipe()
                self._routes[ours] = standard

    def relay(self, child: Child, listener: Listener) -> int:
        """Until the command ends. Returns what `Child.wait` does."""
        for descriptor in set(self.descriptors.values()):
            os.close(descriptor)
        ended, ending = os.pipe()
        pump = threading.Thread(target=self._pump, args=(ended, listener), daemon=True)
        with self._keyboard():
            pump.start()
            outcome = child.wait()
            os.close(ending)
            pump.join()
        return outcome

    def _pump(self, ended: int, listener: Listener) -> None:
        allowance = dict.fromkeys(self._routes, LAST_BYTES)
        while self._routes and (ready := select.select([ended, *self._routes], [], [])[0]) != [ended]:
            for source in [source for source in self._routes if source in ready]:
                size = self._pass_on(source, listener)
                allowance[source] -= size if ended in ready else 0
                # Closing it gives the command the broken pipe that it would have had without us.
                if not size or allowance[source] < 0:
                    del self._routes[source]
                    if source != self._master:
                        os.close(source)

    def _pass_on(self, source: int, listener: Listener) -> int:
        """How many bytes it moved: none if either side has closed."""
        try:
            if data := os.read(source, READ_BYTES):
                listener(NAMES[self._routes[source]], data)
                _write_all(self._routes[source], data)
        except OSError:
            return 0
        return len(data)

    @contextmanager
    def _keyboard(self) -> Iterator[None]:
        with ExitStack() as restore:
            if self._master is not None:
                signal.signal(signal.SIGWINCH, lambda *_: self._copy_size())
                if os.isatty(0):
                    restore.callback(_set_modes, termios.tcgetattr(0))
                    tty.setraw(0, termios.TCSADRAIN)
                    threading.Thread(target=_type, args=(self._master,), daemon=True).start()
            yield

    def _copy_size(self) -> None:
        if self._master is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._master, termios.tcgetwinsize(1))


def _one_file() -> bool:
    """As after `2>&1`. Only one pipe for both keeps their order, and then both are stored as stdout."""
    return os.path.sameopenfile(1, 2) and not stat.S_ISCHR(os.fstat(1).st_mode)


def _set_modes(modes: list) -> None:
    # The terminal may have hung up.
    with suppress(termios.error):
        termios.tcsetattr(0, termios.TCSADRAIN, modes)


def _type(master: int) -> None:
    with suppress(OSError):
        while keys := os.read(0, READ_BYTES):
            _write_all(master, keys)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
