"""Fixtures for all system and guest tests."""

import contextlib
import signal

import pytest

from harness.node import Node

TEST_SECONDS = 900


@pytest.fixture(autouse=True)
def deadline():
    """A test that hangs fails, with its stack."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"still running after {TEST_SECONDS} s"))
    signal.alarm(TEST_SECONDS)
    yield
    signal.alarm(0)


@pytest.fixture
def make_node():
    """make_node(start=True, **options of Node). A node that panics or exits badly fails the test."""
    with contextlib.ExitStack() as cleanup:

        def make(start=True, **options):
            node = cleanup.enter_context(Node(**options))
            cleanup.callback(lambda: print(node.log()))  # pytest shows it only for a failure.
            if start:
                node.start()
            return node

        yield make


@pytest.fixture
def node(make_node):
    """A running node with two mdisks and loopback iSCSI, and nothing configured."""
    return make_node()
