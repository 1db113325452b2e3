"""Linux's own ib_srp against a node, over Soft-RoCE."""

import itertools
import json
import random
import re
from contextlib import closing, contextmanager

import pytest

from harness.guest import ADDRESS
from harness.iscsi import Session
from harness.system import BIN, MIB, CommandError, wait_until

KINDS = ("direct", "indirect_inline", "indirect_partial", "indirect_fetched", "immediate")
FIO = "fio --thread --direct=1 --ioengine=libaio --rw=randwrite --verify_fatal=1 --verify_state_save=0"
# Block sizes, and the KiB written with each.
SIZES = {"512-512": 16, "512-16k": 256, "16k-1m": 3072, "1m-1m": 2048}
# Root may lock any amount unless it gives that right up.
LOW_MEMLOCK = ["setpriv", "--bounding-set=-ipc_lock", "prlimit", f"--memlock={4 * MIB}"]
# Each run of fio gets space that none has written, so that it cannot verify an earlier run's data.
fresh_mib = itertools.count(0, 8)


def port(node):
    row = node.json("lsportsrp")[0]
    return {name: int(row[name]) for name in row.keys() - {"address", "id_ext", "ioc_guid"}}


def growth(node, before):
    return {name: value - before[name] for name, value in port(node).items()}


def reload_ib_srp(guest, parameters=""):
    guest.sh(f"srp_logout; within 60 modprobe -r ib_srp; modprobe ib_srp {parameters}")


def log_in(guest, node, options=""):
    """The disk at LUN 0, set to take 1 MiB in one command."""
    guest.srp_login(node, f"max_sect=2048,{options}".rstrip(","))
    disk = guest.disk("ib_srp")
    guest.sh(f"udevadm settle; echo 1024 >{sysfs(disk)}/queue/max_sectors_kb")
    return disk


def sysfs(disk):
    return disk.replace("/dev/", "/sys/block/")


def verify_every_size(guest, disk):
    offsets = itertools.accumulate(SIZES.values(), initial=next(fresh_mib) * 1024)
    jobs = " ".join(
        f"--name={sizes} --bsrange={sizes} --offset={offset}k --size={kib}k"
        for (sizes, kib), offset in zip(SIZES.items(), offsets, strict=False)
    )
    report = json.loads(guest.sh(f"{FIO} --filename={disk} --iodepth=8 --verify=crc32c --output-format=json {jobs}"))
    assert len(report["jobs"]) == len(SIZES)
    for job in report["jobs"]:
        assert job["error"] == 0
        assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0


@contextmanager
def load(guest, disk):
    """Writes and verifies from both processors until the block ends, with a new pattern in each pass."""
    fio = (
        f"{FIO} --name=load --filename={disk} --iodepth=8 --bsrange=4k-256k --offset={next(fresh_mib)}m --size=4m"
        " --numjobs=2 --offset_increment=4m --cpus_allowed=0,1 --cpus_allowed_policy=split"
        " --verify=pattern --verify_pattern=$((++pass))%o"
    )
    guest.sh(
        "rm -f /tmp/stop /tmp/status\n"
        f"(while {fio} || {{ echo failed; false; }}; do [[ ! -e /tmp/stop ]] || break; done; touch /tmp/status)"
        " </dev/null &>/tmp/load.log &"
    )
    try:
        yield
    finally:
        log = guest.sh("touch /tmp/stop; within 280 test -e /tmp/status; cat /tmp/load.log")
        assert "err= 0" in log and "failed" not in log, log


@pytest.fixture(scope="module")
def node(guest_node):
    assert guest_node.provision("v", mib=256) == 0
    return guest_node


@pytest.fixture
def logs_out(guest, node):
    """Every test ends with a logout, after which the node holds nothing for the host."""
    yield
    guest.sh("umount -a -t ext4; srp_logout")
    wait_until(lambda: port(node)["credits"] == 0, "the credits to come back")
    assert port(node).items() >= {"nexuses": 0, "channels": 0, "protocol_errors": 0}.items()


@pytest.fixture
def disk(guest, node, logs_out):
    return log_in(guest, node)


@pytest.mark.parametrize(
    ("parameters", "options", "expected"),
    [
        ("use_imm_data=0", "", {"direct"}),
        ("never_register=1 use_imm_data=0", "cmd_sg_entries=255,sg_tablesize=255", {"indirect_inline"}),
        (
            "never_register=1 use_imm_data=0",
            "cmd_sg_entries=2,sg_tablesize=512,allow_ext_sg=1",
            {"indirect_partial", "indirect_fetched"},
        ),
        ("", "", {"immediate"}),
    ],
    ids=["direct", "indirect_inline", "partly_inline_and_fetched", "immediate"],
)
def test_fio_verifies_every_size(guest, node, logs_out, parameters, options, expected):
    reload_ib_srp(guest, parameters)
    disk = log_in(guest, node, options)
    before = port(node)
    verify_every_size(guest, disk)
    grown = growth(node, before)
    assert {kind for kind in KINDS if grown[kind] >= 10} >= expected


@pytest.mark.parametrize("reset", ["--device", "--host"], ids=["lun_reset", "disconnect_and_new_login"])
def test_commands_cut_off_on_several_channels_lose_nothing(guest, node, logs_out, reset):
    disk = log_in(guest, node, "ch_count=2")
    # Linux retries the commands that a LUN reset ended only once they time out.
    guest.sh(f"echo 5 >{sysfs(disk)}/device/timeout")
    before = port(node)

    def reset_hits_a_command():
        guest.sh(f"await_writes {disk} 5; sg_reset --no-esc {reset} {disk}", 120)
        return growth(node, before)["aborted"] > 0

    with load(guest, disk):
        wait_until(reset_hits_a_command, "a reset that meets a command", 280)
    assert growth(node, before)["task_management" if reset == "--device" else "logins"] > 0
    assert port(node)["channels"] == 2


def test_a_host_with_many_processors_keeps_its_queue_depth_and_may_idle(guest, node, logs_out):
    before = port(node)
    log_in(guest, node, "ch_count=12")
    assert guest.sh("cat /sys/class/scsi_host/host*/{ch_count,can_queue}").split() == ["8", "62"]

    def probes_were_answered():
        """No request has run since the last transfers began."""
        steps = [
            line.split() for line in guest.sh(f"{BIN}/svcctl --socket {node.socket} lstrace | tail -24").splitlines()
        ]
        return all("rdma_dma" in step for step in steps) and sum("done" in step for step in steps) == 8

    wait_until(probes_were_answered, "a probe of each idle channel")
    assert growth(node, before).items() >= {"logins": 8, "channels": 8}.items()


def test_ext4_survives_discard_resize_and_a_new_login(guest, node, logs_out):
    lun = node.provision("fs", mib=32)
    log_in(guest, node)
    disk = guest.disk("ib_srp", lun)
    guest.sh(f"""
        head -c 3M /dev/urandom >/tmp/kept
        mkfs.ext4 -q -b 4096 {disk}; mount {disk} /fs
        cp /tmp/kept /fs/kept; head -c 3M <(yes doomed) >/fs/doomed; sync -f /fs
        filefrag -e /fs/doomed | awk '$1 == "0:" {{ print $4 + 0 }}' >/tmp/block""")
    doomed_block = f"dd if={disk} iflag=direct bs=4k count=1 skip=$(</tmp/block) status=none | tr -d '\\0'"
    assert guest.sh(doomed_block).startswith("doomed")
    # ext4 trims no run below the disk's granularity, nor blocks that the journal or a preallocation still holds.
    guest.sh(f"rm /fs/doomed; umount /fs; mount {disk} /fs; fstrim /fs")
    assert guest.sh(doomed_block) == ""

    node.svcctl("expandvdisksize -size 32 -unit mb fs")
    guest.sh(f"echo 1 >{sysfs(disk)}/device/rescan; resize2fs {disk}")
    assert int(guest.sh("df -B1 --output=size /fs | tail -1")) > 48 * MIB
    guest.sh("umount /fs; srp_logout")

    log_in(guest, node)
    disk = guest.disk("ib_srp", lun)
    guest.sh(f"e2fsck -fn {disk}; mount {disk} /fs; cmp /tmp/kept /fs/kept")


def test_what_srp_wrote_reads_back_over_iscsi_and_the_reverse(guest, node, disk):
    there, back = (random.Random(seed).randbytes(MIB) for seed in (1, 2))
    lba = next(fresh_mib) * 2048 + 1
    (guest.job / "there").write_bytes(there)
    guest.sh(f"dd if=/job/there of={disk} bs=1M seek={lba * 512} oflag=direct,seek_bytes")
    with closing(guest.create(Session, node.portal(), node.target_name(), 0)) as session:
        assert session.read(lba, 2048) == there
        session.write(lba, back)
    guest.sh(f"dd if={disk} of=/job/back bs=1M count=1 skip={lba * 512} iflag=direct,skip_bytes")
    assert (guest.job / "back").read_bytes() == back


def test_an_unknown_host_sees_nothing_and_the_log_says_who_and_why(guest, node):
    stranger = f"00000000000000ab{guest.sh('srp_initiator_id')[16:]}"
    with pytest.raises(CommandError, match="write error"):
        guest.srp_login(node, "initiator_ext=ab")
    assert guest.try_sh("disks_of ib_srp").returncode != 0
    node.wait_for_log(f"refused {stranger} from {ADDRESS}: no host has this port.*mkhost -srpid {stranger}")
    assert stranger in node.svcctl("lshostcandidate")


def test_a_login_to_another_target_port_is_refused_with_the_right_one(guest, node):
    assert guest.try_sh(f"srp_login {node.portal('srp')} 1 2").returncode != 0
    node.wait_for_log(
        f"asked for id_ext=0+1,ioc_guid=0+2, but this port is id_ext={node.json('lsnode')[0]['srp_id_ext']}"
    )


@pytest.mark.parametrize(
    ("address", "wrapper", "advice"),
    [
        (f"{ADDRESS}:5555", LOW_MEMLOCK, "memlock limit of 4096 KiB is too low.*ulimit -l unlimited"),
        ("192.0.2.77:5555", [], "no RDMA device has that address.*rdma link"),
        ("ib:[fe80::77]:5555", [], "no RDMA device has that GID.*ibstatus"),
    ],
    ids=["memlock", "address", "gid"],
)
def test_a_node_that_cannot_listen_says_what_to_do(guest, address, wrapper, advice):
    with guest.node(mdisks=0, cache_mib=16, wrapper=wrapper) as node:
        node.config = node.config | {"listen": {"srp": [address]}}
        node.spawn()
        assert node.wait_for_exit() == 1
        assert re.search(advice, node.log()), node.log()


def test_a_native_infiniband_listener_on_roce_is_refused_with_advice(guest):
    """The kernel binds a GID only on an InfiniBand port, so no native login can be tested here."""
    gid = guest.sh("cat /sys/class/infiniband/rxe0/ports/1/gids/0")
    with guest.node(mdisks=0, cache_mib=16) as node:
        node.config = node.config | {"listen": {"srp": [f"ib:[{gid}]:5555"]}}
        node.spawn()
        assert node.wait_for_exit() == 1
        assert "an IP address for RoCE" in node.log()
