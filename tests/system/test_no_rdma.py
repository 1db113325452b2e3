"""A node that is told to listen for RDMA where it cannot."""

import pytest

from harness.node import Node


@pytest.mark.parametrize(
    ("transport", "address"),
    [("srp", "192.0.2.1:5555"), ("srp", "ib:[fe80::2:c903:a0:5de1]:5555"), ("iser", "192.0.2.1:3260")],
)
def test_without_an_rdma_device_the_node_says_what_to_do(transport, address):
    """Nobody has these addresses, so a machine that does have an adapter is refused in like words."""
    with Node() as node:
        node.config["listen"][transport] = [address]
        node.spawn()
        assert node.wait_for_exit() == 1
        refusal = next(line for line in node.log().splitlines() if "no RDMA device" in line)
        assert "'rdma link' shows" in refusal or "'ibstatus' shows" in refusal

        del node.config["listen"][transport]
        node.start()
