"""One boot serves all guest tests. Each file finds the host logged out, with its modules' defaults."""

import pytest

from harness.guest import Guest


@pytest.fixture(scope="session")
def booted():
    """Holds the guest, until one is lost or cannot be reset and the next file boots another."""
    guests = []
    yield guests
    for guest in guests:
        guest.close()


@pytest.fixture(scope="module")
def guest(booted):
    if not booted:
        booted.append(Guest())
    guest = booted[0]
    yield guest
    if not guest.alive or guest.try_sh("reset_host").returncode != 0:
        booted.pop().close()


@pytest.fixture(scope="module")
def guest_node(guest):
    """A node in the guest, on all three transports, for one file. `host0` is the guest, by IQN and SRP ID."""
    with guest.node() as node:
        node.start()
        node.svcctl(f"mkhost -name host0 {guest.host_options()}")
        yield node
        guest.sh("log_out_everywhere")  # While the node can still answer.


@pytest.fixture(autouse=True)
def healthy_kernel(guest, request):
    """A kernel fault fails the test that caused it. pytest shows what is printed only for a failure."""
    node = request.getfixturevalue("guest_node") if "guest_node" in request.fixturenames else None
    seen = len(guest.kernel_log())
    yield
    print(guest.kernel_log()[seen:][-6000:])
    if node and guest.alive:
        print(node.log()[-6000:])
    guest.check_kernel()
