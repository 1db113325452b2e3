"""Linux's ib_srp and ib_iser against a node with two shards."""

import json
import re

from harness.system import MIB, wait_until

CACHE_MIB = 32
JOB_MIB = 1


def shards_of(node, login):
    return sorted(re.findall(rf"logged in {login}, on shard (\d)", node.log()))


def verify_together(guest, disks):
    """From both processors, so that both channels of a nexus carry commands. No two jobs share a sector."""
    jobs = " ".join(
        f"--name=job{number} --filename={disk} --offset={2 * number * JOB_MIB}m" for number, disk in enumerate(disks)
    )
    report = guest.sh(
        "fio --thread --direct=1 --ioengine=libaio --iodepth=4 --rw=randwrite --bsrange=512-128k --randrepeat=0"
        f" --size={JOB_MIB}m --numjobs=2 --offset_increment={JOB_MIB}m --cpus_allowed=0,1 --cpus_allowed_policy=split"
        f" --verify=crc32c --verify_fatal=1 --verify_state_save=0 --output-format=json {jobs}"
    )
    results = json.loads(report[report.index("{") :])["jobs"]  # fio first warns that jobs share a disk.
    assert len(results) == 2 * len(disks)
    for job in results:
        assert job["error"] == 0
        assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0


def test_rdma_logins_on_both_shards_reach_vdisks_on_both(guest):
    with guest.node(cache_mib=CACHE_MIB, transports=("srp", "iser")) as node:
        node.config |= {"cores": [0, 1]}
        node.start()
        try:
            second_port = f"{1:016x}{guest.sh('srp_initiator_id')[16:]}"
            for name in "vdisk0", "vdisk1":
                node.provision(name, mib=16, host_options=f"{guest.host_options()},{second_port}")
            guest.srp_login(node, "ch_count=2")
            guest.srp_login(node, "ch_count=2,initiator_ext=1")
            # A ping may wait long behind the other jobs' data.
            guest.sh(
                "printf 'node.session.nr_sessions = 2\\nnode.conn[0].timeo.noop_out_timeout = 120\\n'"
                f" >/etc/iscsi/iscsid.conf; iscsi_login iser {node.portal('iser')}"
            )
            disks = guest.sh(
                "all_disks() { disks_of ib_srp && disks_of iscsi_iser; }\n"
                "has_all() { (($(all_disks | wc -l) == 8)); }\n"
                "within 120 has_all; all_disks"
            ).split()
            assert shards_of(node, r"to port \w+") == shards_of(node, "over iSER") == ["0", "1"]

            verify_together(guest, disks)
            port = node.json("lsportsrp")[0]
            assert (port["nexuses"], port["channels"], port["logins"]) == ("2", "4", "4")
            # The kernel lists a region under the thread that registered it.
            listed = guest.sh(f"for thread in $(ls /proc/{node.pid}/task); do rdma resource show mr pid $thread; done")
            regions = [int(size) for size in re.findall(r"mrlen (\d+) ", listed)]
            assert sum(size > CACHE_MIB * MIB / 2 for size in regions) == 1

            # Only a connection manager event tells a shard that an idle channel has gone.
            guest.sh("log_out_everywhere")
            wait_until(lambda: node.log().count("ended: the host disconnected") == 4, "the end of each channel")
        finally:
            guest.sh("log_out_everywhere; : >/etc/iscsi/iscsid.conf")
            print(node.log()[-6000:])
