"""Two nodes mirrored over verbs, under a host that has dm-multipath on SRP to both. etcd and tgtd run there too."""

import re

import pytest

from harness.arrays import Array
from harness.cluster import Cluster
from harness.etcd import Etcd
from harness.guest import ADDRESS
from harness.system import BIN, wait_until

# Longer than a loaded machine stalls the guest, and short enough that a held command does not time out.
LEASE = "10s"
OPTIMIZED, NON_OPTIMIZED = "50", "10"  # As multipathd ranks ALUA's states.
LOAD_MIB = 2

# Until /run/stop appears. Each block holds its round and its offset, so a stale one fails too.
LOAD = f"""
round=0
until [[ -e /run/stop ]]; do
    fio --size={LOAD_MIB}m --rw=randwrite --bsrange=4k-128k --direct=1 --ioengine=libaio --iodepth=8 --thread \\
        --randseed=$round --verify=pattern --verify_pattern="\\"round$round\\"%o" --verify_fatal=1 \\
        --verify_state_save=0 --minimal --name=first --filename=$1 --name=second --filename=$2
    echo $((++round)) >>/run/rounds
done
"""


class Host:
    """The guest, with a map for each node's vdisk. Node N is `nodes[N]` and prefers the vdisk at LUN N."""

    def __init__(self, guest, cluster):
        self.guest, self.cluster, self.nodes = guest, cluster, cluster.nodes
        self.wwids = ["3" + self.nodes[0].vdisk(f"vdisk{lun}")["vdisk_UID"].lower() for lun in (0, 1)]
        self.devices = [f"/dev/mapper/{wwid}" for wwid in self.wwids]
        self.adapters = []

    def log_in(self, node):
        row = self.cluster.view(node)
        self.guest.sh(f"srp_login {node.portal('srp')} {row['srp_id_ext']} {row['srp_ioc_guid']}")
        adapters = self.guest.sh("ls /sys/class/srp_host").replace("host", "").split()
        self.adapters += set(adapters) - set(self.adapters)

    def paths(self, field):
        """One of multipathd's fields for each active path, by node and LUN."""
        lines = self.guest.sh(f"multipathd show paths raw format '%i %t {field}'").splitlines()
        found = {}
        for address, _, value in (line.split() for line in lines if " active " in line):
            adapter, _, _, lun = address.split(":")
            found[self.adapters.index(adapter), int(lun)] = value
        return found

    def wait_for_priorities(self, expected):
        wait_until(lambda: self.paths("%p") == expected, f"the priorities {expected}")

    def wait_for_both_nodes(self):
        self.wait_for_priorities({(0, 0): OPTIMIZED, (0, 1): NON_OPTIMIZED, (1, 0): NON_OPTIMIZED, (1, 1): OPTIMIZED})

    def write_marks(self, then):
        """New data behind the load's on each vdisk. `then` runs before there is time to destage it."""
        writes = (f"dd if=/run/mark of={device} bs=1M seek={LOAD_MIB} oflag=direct" for device in self.devices)
        self.guest.sh(f"head -c 1M /dev/urandom >/run/mark; {'; '.join(writes)}; {then}")

    def check_marks(self):
        for device in self.devices:
            self.guest.sh(f"dd if={device} bs=1M skip={LOAD_MIB} count=1 iflag=direct | cmp - /run/mark")


@pytest.fixture(scope="module")
def cluster(guest):
    parts = {"make_node": guest.node, "etcd": guest.create(Etcd, tick_ms=200), "transports": ("srp",)}
    with Cluster(lease=LEASE, provider="verbs", array=guest.create(Array), mdisks=1, **parts) as cluster:
        yield cluster
        guest.sh("log_out_everywhere")  # While the nodes can still answer.
    guest.sh("rm -f /run/stop /run/status")


@pytest.fixture
def host(guest, cluster):
    try:
        first, _ = cluster.start()
        first.provision("vdisk0", 16, "-node node1", f"-srpid {guest.sh('srp_initiator_id')}")
        first.svcctl("mkvdisk -name vdisk1 -mdiskgrp pool0 -size 16 -unit mb -node node2")
        first.svcctl("mkvdiskhostmap -host host0 vdisk1")
        host = Host(guest, cluster)
        guest.sh("start_multipath")
        for node in cluster.nodes:
            host.log_in(node)
        guest.sh("reconnect_srp_promptly")
        host.wait_for_both_nodes()
        # Sooner than the lease runs out, so that the host turns to a node that has yet to take over.
        guest.sh("echo 3 | tee /sys/class/srp_remote_ports/*/fast_io_fail_tmo")
        yield host
    finally:
        if guest.alive:
            guest.sh("touch /run/stop")
            print(cluster.logs())


def test_the_link_passes_its_unit_tests_over_verbs(guest):
    guest.sh(f"FABRIC_PROVIDER=verbs FABRIC_HOST={ADDRESS} {BIN}/test_fabric '[any]'")


def test_the_load_outlives_each_node_in_turn(guest, cluster, host):
    (guest.job / "load.sh").write_text(LOAD)
    guest.sh(": >/run/rounds")
    guest.sh(f"(set +e; bash -e /job/load.sh {' '.join(host.devices)}; echo $? >/run/status) &>/run/load.log &")
    numbers = host.paths("%D")
    host.guest.wait_for_load()

    for dying, surviving in ((0, 1), (1, 0)):
        node = cluster.nodes[dying]
        seen = len(guest.kernel_log())
        host.write_marks(then=f"await_writes $(realpath {host.devices[dying]}) 1; kill -STOP {node.pid}")
        cluster.kill(node)
        host.wait_for_priorities({(surviving, 0): OPTIMIZED, (surviving, 1): OPTIMIZED})
        host.guest.wait_for_load()
        host.check_marks()

        cluster.start(node)
        host.wait_for_both_nodes()
        host.check_marks()
        # The maps queue while they have no path, so the load alone would not show this.
        failed = set(re.findall(r"Failing path (\d+:\d+)", guest.kernel_log()[seen:]))
        assert failed == {numbers[dying, 0], numbers[dying, 1]}

    host.guest.wait_for_load()
    assert guest.sh("touch /run/stop; within 280 grep . /run/status") == "0", guest.sh("cat /run/load.log")
