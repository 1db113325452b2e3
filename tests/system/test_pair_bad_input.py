"""Callers and nodes that do not belong. Each costs only itself, and the pair's hosts notice nothing."""

import contextlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor, wait

from harness.pair_fixtures import NO_FAILOVER, PairVolume, unplug, verify_on_array
from harness.system import wait_until

MAGIC = b"SVCL"
VERSION_AT, PROOF_AT = 4, 39  # From the magic; see drivers/fabric/handshake.h.


@contextlib.contextmanager
def undisturbed(cluster):
    volume = PairVolume(cluster, cluster.nodes[0])
    connections = [node.log().count("connected to node") for node in cluster.nodes[:2]]
    with volume.load() as load:
        yield load
    assert volume.setbacks() == []
    assert [node.log().count("connected to node") for node in cluster.nodes[:2]] == connections
    volume.leave_dirty()  # It is still a pair.
    cluster.cables[volume.home].mend()
    volume.verify()


def call(node, data):
    address, port = node.config["fabric"]["listen"].split(":")
    caller = socket.create_connection((address, int(port)), timeout=60)
    with contextlib.suppress(ConnectionError):
        caller.sendall(data)
    return caller


def wait_for_hang_up(caller):
    with caller, contextlib.suppress(ConnectionError):
        while caller.recv(4096):
            pass


def greetings_to(cluster, node):
    """What its partner sent to open each connection. The last one was the pairing."""
    return [opening for opening in cluster.fabric_wires[node].openings if MAGIC in opening]


def flipped(greeting, offset):
    changed = bytearray(greeting)
    changed[greeting.index(MAGIC) + offset] ^= 0x40
    return bytes(changed)


def test_strangers_and_garbage_on_the_fabric_port_cost_only_their_connections(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER, wires=True)
    greeting, choices = greetings_to(cluster, cluster.nodes[1])[-1], random.Random(1)
    garbage = [b"GET / HTTP/1.1\r\nHost: node\r\n\r\n", bytes(4096), b"\xff" * 4096, choices.randbytes(1 << 20)]
    garbage += [greeting, greeting + choices.randbytes(4096)]  # A proof is good only once.
    garbage += [greeting[:length] for length in range(0, len(greeting), 7)]
    garbage += [greeting[:at] + choices.randbytes(2) + greeting[at + 2 :] for at in range(0, len(greeting), 2)]
    with undisturbed(cluster) as load:
        callers = []
        for data in garbage:
            for node in cluster.nodes:
                call(node, data).close()
                callers.append(call(node, data))
            load.wait_for(4)
        for caller in callers:
            wait_for_hang_up(caller)

    # The port still lets the partner in, past a crowd that says nothing.
    with contextlib.ExitStack() as crowd:
        cluster.nodes[0].stop()
        for _ in range(100):
            crowd.enter_context(call(cluster.nodes[1], b""))
        cluster.start()


def test_another_secret_version_or_cluster_is_refused_with_the_reason(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER, wires=True)
    listener = cluster.nodes[1]
    greeting = greetings_to(cluster, listener)[0]
    with undisturbed(cluster):
        for offset, reason in (PROOF_AT, "another secret"), (VERSION_AT, "protocol version"):
            wait_for_hang_up(call(listener, flipped(greeting, offset)))
            listener.wait_for_log(f"refused a fabric connection .*{reason}")

        # A real node of another cluster, which was given our node's address for its partner's.
        other = make_cluster(start=False, array=False, lease=NO_FAILOVER)
        other.nodes[1].config["fabric"]["advertise"] = listener.config["fabric"]["listen"]
        for node in other.nodes:
            node.start()
        for node in listener, other.nodes[0]:
            node.wait_for_log("refused a fabric connection .*another cluster")
        assert other.status(other.nodes[1]) != "online"
        assert "refused" in listener.svcctl("lseventlog")


def test_a_name_or_a_place_that_is_taken_is_refused_with_the_reason(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER)
    with undisturbed(cluster):
        for name, group, reason in ("node2", 1, "node2"), ("node2", 0, "node2"), ("node3", 0, "group 0"):
            latecomer = cluster.add_node(io_group=group, name=name)
            latecomer.spawn()
            assert latecomer.wait_for_exit() == 1
            assert reason in latecomer.log().splitlines()[-1]
    for node in cluster.nodes[:2]:
        assert [(row["name"], row["status"]) for row in node.json("lsnode")] == [
            ("node1", "online"),
            ("node2", "online"),
        ]


def test_a_partner_with_a_smaller_cache_holds_all_that_is_acknowledged(make_cluster):
    cluster = make_cluster(start=False, cache_mib=64)
    large, small = cluster.nodes
    small.config["cache"]["size"] = "8MiB"
    cluster.start()
    volume = PairVolume(cluster, large, mib=12)
    cluster.cables[large].stall()  # So the writes fill what the partner can hold, and then wait.
    with volume.host() as host, ThreadPoolExecutor() as threads:
        writing = threads.submit(volume.oracle.fill, host, step=256)
        wait_until(lambda: host.served.total() >= 8, "a MiB of writes")
        assert not wait([writing], timeout=1).done, "it acknowledged more than its partner can hold"
        cluster.kill(large)
        unplug(cluster, large)
        writing.result()
    volume.verify(small)
    cluster.start(large)
    verify_on_array(cluster, volume)
