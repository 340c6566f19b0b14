"""Brings the runners of a group to one store of torch.distributed, with no fixed address or port.

A host's name often stands for its loopback, or for a network that not all ranks are on. So rank 0
offers each of its addresses, and the first that all ranks reach is taken. Where that is the
loopback, the store cannot be reached from outside.
"""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from torch import distributed

from ..channel import UserError
from .group import Group

LOOPBACK, INTERFACE_VARIABLE = "127.0.0.1", "GLOO_SOCKET_IFNAME"
CONNECT_SECONDS = 3
_GET_ADDRESS, _ADDRESS_IN_REPLY = 0x8915, slice(20, 24)  # SIOCGIFADDR, and its `struct ifreq`.


def own_interfaces() -> dict[str, str]:
    """By their IPv4 addresses. Those that the user has chosen for gloo come first."""
    chosen = os.environ.get(INTERFACE_VARIABLE, "").split(",")
    found = {}
    with socket.socket() as asking:
        for _, name in sorted(socket.if_nameindex(), key=lambda each: each[1] not in chosen):
            with suppress(OSError):  # It has no address.
                reply = fcntl.ioctl(asking, _GET_ADDRESS, struct.pack("40s", name.encode()))
                found[socket.inet_ntoa(reply[_ADDRESS_IN_REPLY])] = name
    return found


def own_network() -> str:
    """The same for all processes that share a loopback."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {Path('/proc/self/ns/net').stat().st_ino}"


def _address_toward(address: str, port: int) -> str | None:
    """This rank's own on the way there, or None if there is no way."""
    try:
        with socket.create_connection((address, port), CONNECT_SECONDS) as connection:
            return str(connection.getsockname()[0])
    except OSError:
        return None


def _choose_addresses(group: Group) -> tuple[str, str]:
    """Rank 0's and this rank's."""
    is_near = group.from_first(own_network()) == own_network()
    if not group.anywhere([not is_near])[0]:
        return LOOPBACK, LOOPBACK
    own = own_interfaces()
    offered = group.from_first([each for each in own if not each.startswith("127.")])
    for address in offered:
        with socket.socket() as listener:
            if group.rank == 0:
                listener.bind((address, 0))
                listener.listen(group.size)
            port = group.from_first(listener.getsockname()[1])
            # Every host may have a bridge for containers, with the same address.
            found = _address_toward(address, port) if is_near or address not in own else None
            if not group.anywhere([found is None])[0]:
                return address, str(found)
    raise UserError(
        "the ranks of a group cannot all reach its first one, at any of its IPv4 addresses "
        f"({', '.join(offered) or 'it has none'}); torch.distributed needs TCP between them"
    )


def meet(group: Group) -> tuple[distributed.Store, str]:
    """The store, and the name of the interface by which this rank has reached it."""
    first, own = _choose_addresses(group)
    listener = socket.create_server((first, 0), backlog=group.size) if group.rank == 0 else None
    store = distributed.TCPStore(
        first,
        group.from_first(listener and listener.getsockname()[1]),
        is_master=group.rank == 0,
        master_listen_fd=listener.detach() if listener else None,
    )
    return store, own_interfaces().get(own, "")
