"""The program's process: reading its two streams, and ending it with all its ranks."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence

# Each signal, and how long the job gets to heed it. On SIGUSR1, which launchers pass on, the ranks
# save what they have. On SIGTERM a launcher kills them. A runner dies with its rank.
ENDINGS = ((signal.SIGUSR1, 15), (signal.SIGTERM, 5), (signal.SIGKILL, 5))
POLL_SECONDS = 0.5


class Job:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        # In a session of its own, Ctrl-C reaches only us. mpirun would kill the ranks at once.
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def lines(self) -> Iterator[tuple[bool, str]]:
        """Each line until the job ends, and whether it came on standard output."""
        process = self.process
        assert process.stdout and process.stderr
        unfinished = {process.stdout.fileno(): b"", process.stderr.fileno(): b""}
        with selectors.DefaultSelector() as selector:
            for descriptor in unfinished:
                selector.register(descriptor, selectors.EVENT_READ)
            while selector.get_map():
                has_ended = process.poll() is not None
                ready = selector.select(POLL_SECONDS)
                if has_ended and not ready:  # A daemon of the user's may keep a stream open.
                    break
                for key, _ in ready:
                    read = os.read(key.fd, 1 << 16)
                    *whole, unfinished[key.fd] = (unfinished[key.fd] + read).split(b"\n")
                    if not read:
                        selector.unregister(key.fd)
                        whole += filter(None, [unfinished[key.fd]])
                    for line in whole:
                        is_output = key.fd == process.stdout.fileno()
                        yield is_output, line.decode(errors="backslashreplace")
        process.wait()

    def end(self) -> None:
        """A second Ctrl-C only makes it less patient."""
        for number, seconds in ENDINGS:
            if self.process.poll() is not None:
                break
            self.process.send_signal(number)
            try:
                self.process.communicate(timeout=seconds)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                continue
        for stream in filter(None, (self.process.stdout, self.process.stderr)):
            stream.close()
