"""A node with two shards deals its iSCSI connections out, and is still one target to its hosts."""

import contextlib
import os
import re
import resource
import threading

import pytest

from harness import raw_iscsi as raw
from harness.raw_iscsi import FINAL, IMMEDIATE, NO_TAG, RawHost
from harness.system import free_port, wait_until
from harness.volume import Volume


@pytest.fixture
def node(make_node):
    node = make_node(start=False, mdisk_mib=128, cache_mib=16)
    node.config["cores"] = sorted(os.sched_getaffinity(0))[:2]
    node.config["listen"]["iscsi"].append(f"127.0.0.1:{free_port()}")
    node.start()
    return node


@pytest.fixture
def connect(node):
    with contextlib.ExitStack() as cleanup:
        yield lambda portal=0: cleanup.enter_context(contextlib.closing(RawHost(node.portal(index=portal))))


@pytest.fixture
def log_in(node, connect):
    """log_in(isid) gives a host that has taken its unit attentions, with its `shard` and its `handle`."""
    node.provision(mib=8)
    target = node.target_name()

    def make(isid=None):
        host = connect()
        reply = host.log_in(isid, TargetName=target)
        assert reply.login_status == 0
        port = host.socket.getsockname()[1]
        host.shard = int(node.wait_for_log(rf":{port} logged in over TCP, on shard \d")[-1])
        host.handle = reply.header[14:16]
        wait_until(lambda: host.ask(host.encode(raw.COMMAND, FINAL)).status == 0, "a ready LUN")
        return host

    return make


def test_sessions_take_the_shards_in_turn_and_share_their_vdisk(log_in):
    hosts = [log_in() for _ in range(4)]
    assert [host.shard for host in hosts] == [1, 0, 1, 0]
    assert len({host.handle for host in hosts}) == 4
    for number, writer in enumerate(hosts):
        data = bytes([number + 1]) * 512
        assert writer.ask(writer.write_command(1, 0, 512, data)).status == 0
        assert [host.ask(host.read_command(2, 0, 512)).data for host in hosts] == [data] * 4


def test_discovery_on_either_shard_lists_every_portal(node, connect):
    node.provision(mib=8)
    for host in connect(0), connect(1):
        assert host.log_in(SessionType="Discovery").login_status == 0
        reply = host.ask(host.encode(raw.TEXT | IMMEDIATE, FINAL, raw.text(SendTargets="All"), word=NO_TAG))
        assert [value for key, value in reply.pairs() if key == "TargetAddress"] == [
            f"{portal},1" for portal in node.config["listen"]["iscsi"]
        ]


@pytest.mark.parametrize("old_shard", [0, 1])
def test_a_login_replaces_a_session_on_the_other_shard(log_in, old_shard):
    bystanders = [log_in() for _ in range(1 - old_shard)]
    old = log_in(isid=0x7000)
    request = old.ask(old.write_command(1, 0, 512))
    assert request.opcode == raw.R2T

    new = log_in(isid=0x7000)
    assert (old.shard, new.shard) == (old_shard, 1 - old_shard)
    assert new.ask(new.write_command(1, 0, 512, b"n" * 512)).status == 0
    with contextlib.suppress(ConnectionError):
        old.send(old.data_out(1, request.transfer_tag, 0, b"o" * 512))
    assert raw.RESPONSE not in [pdu.opcode for pdu in old.last_words()]
    assert new.ask(new.read_command(2, 0, 512)).data == b"n" * 512
    assert all(host.ping().data == b"ping" for host in bystanders)


def test_idle_connections_on_both_shards_make_way_when_descriptors_run_out(node, connect, log_in):
    members = [log_in(), log_in()]
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (100, 100))
    for _ in range(200):
        connect()
    assert all(host.ping().data == b"ping" for host in [*members, log_in()])


def test_a_stop_under_load_logs_out_both_shards_and_loses_nothing(node):
    volumes = [Volume(node, f"vdisk{number}", mib=8) for number in range(2)]

    connecting = threading.Event()

    def keep_connecting():
        with contextlib.suppress(ConnectionError):
            while True:
                with contextlib.closing(RawHost(node.portal())) as host:
                    host.log_in(SessionType="Discovery")
                connecting.set()

    with volumes[0].load(threads=2) as first, volumes[1].load(threads=2) as second:
        for load in first, second:
            load.wait_for(100)
            load.expect_errors()
        caller = threading.Thread(target=keep_connecting)
        caller.start()
        wait_until(connecting.is_set, "a discovery")
        node.stop()
        caller.join()
    shards = dict(re.findall(r"at (\S+) logged in over TCP, on shard (\d)", node.log()))
    ended = re.findall(r"ended the session of \S+ at (\S+): the node is stopping", node.log())
    assert sorted(shards[address] for address in ended) == ["0", "0", "1", "1"]
    node.start()
    for volume in volumes:
        volume.oracle.node_crashed()
        volume.verify()
