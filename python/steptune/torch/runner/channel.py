"""Requests and replies as lines of JSON, and the ways in which a request can fail."""

import json
import math
import socket
import time
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Expect = Callable[[float], None]  # A heartbeat, with the seconds until the next is expected.


class RequestError(Exception):
    """The request failed, and costs one trial."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code  # One of docs/reference/runners.md.

    def reply(self) -> Json:
        return {"error": {"status": 1, "code": self.code, "message": str(self)}}


class GroupBrokenError(RequestError):
    def __init__(self, sign: str = "") -> None:
        message = "another rank of the group failed" + (f" ({sign})" if sign else "")
        super().__init__(message, "group_broken")


class DeclinedError(RequestError):
    """The candidate does not apply to this model."""

    def reply(self) -> Json:
        return {"declined": str(self)}


class UserError(RequestError):
    """The user's input is at fault, whatever the candidate."""

    def __init__(self, message: str, details: str | None = None) -> None:
        super().__init__(message, "bad_input")
        self.details = details

    def reply(self) -> Json:
        return {"error": super().reply()["error"] | {"status": 2, "details": self.details}}


def for_the_wire(value: Any) -> Any:
    """JSON has no NaN or infinity, and steptune reads only well-formed text."""
    if isinstance(value, dict):
        return {for_the_wire(key): for_the_wire(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [for_the_wire(each) for each in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode().replace("\0", "?")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.last_heartbeat = self.announced_seconds = 0.0

    def send(self, message: Json) -> None:
        self.connection.sendall(json.dumps(for_the_wire(message)).encode() + b"\n")

    def expect(self, seconds: float) -> None:
        """Each heartbeat wakes the supervisor, which may share our core, so they are kept rare."""
        now = time.monotonic()
        if now - self.last_heartbeat > 1 or seconds > self.announced_seconds + 1:
            self.last_heartbeat, self.announced_seconds = now, seconds
            self.send({"event": "progress", "expected_seconds": seconds})

    def serve(self, answer: Callable[[Json], Json]) -> None:
        for line in self.connection.makefile("rb"):
            self.last_heartbeat, self.announced_seconds = time.monotonic(), 0
            try:
                reply = answer(json.loads(line))
            except RequestError as error:
                reply = error.reply()
            self.send(reply)
