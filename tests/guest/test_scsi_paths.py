"""The back end on kernel SCSI devices, as FC and SAS LUNs appear: scsi_debug, with two paths to one disk."""

import contextlib
from pathlib import PurePath

import pytest

from harness.arrays import Array
from harness.iscsi import HOST_IQN, Session
from harness.system import MIB, wait_until

KNOBS = "/sys/bus/pseudo/drivers/scsi_debug"
MEDIUM_ERROR, RECOVERED_ERROR, TRANSPORT_ERROR = 0x02, 0x08, 0x10  # Its `opts`.
BAD_LBA = 0x1234
FIO = "fio --name=job --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --bsrange=512-32k --size=1m"
VERIFY = "--verify=crc32c --verify_fatal=1 --verify_state_save=0"


@pytest.fixture
def attach(guest):
    """attach(scsi_debug's options) starts a node on every SCSI disk of the guest; it returns that and the paths."""
    with contextlib.ExitStack() as cleanup:

        def start(options=""):
            guest.sh(f"modprobe scsi_debug add_host=2 vpd_use_hostno=0 dev_size_mb=48 delay=0 lbpu=1 {options}")
            cleanup.callback(guest.sh, "udevadm settle; within 60 modprobe -r scsi_debug")
            paths = wait_until(lambda: len(found := disks(guest)) == 2 and found, "both paths")
            node = cleanup.enter_context(guest.node(mdisks=0, cache_mib=16, transports=("iscsi",)))
            cleanup.callback(lambda: print(node.log()[-6000:]))
            cleanup.callback(guest.sh, f"echo 0 >{KNOBS}/opts; log_out_everywhere")
            node.config = node.config | {"backend": {"paths": ["/dev/sd?"], "probe_interval": "500ms"}}
            start_with_both_paths(node)
            return node, paths

        yield start


def disks(guest, driver="scsi_debug"):
    return guest.try_sh(f"disks_of {driver}").stdout.split()


def sysfs(path):
    return f"/sys/block/{PurePath(path).name}/device"


def adapter_number(guest, path):
    return int(PurePath(guest.sh(f"realpath {sysfs(path)}")).name.split(":")[0])


def paths_of(node):
    return {view["path"]: view for view in node.json("lsmdiskpath mdisk0")}


def start_with_both_paths(node):
    node.start()
    node.wait_for_mdisks(1)
    wait_until(lambda: len(paths_of(node)) == 2, "both paths")


def log_in(guest, node):
    guest.sh(f"iscsi_login default {node.portal()}")
    return guest.disk("iscsi_tcp")


@contextlib.contextmanager
def verified_load(guest, disk):
    guest.sh(f"""rm -f /tmp/stop /tmp/verdict
        (until [[ -e /tmp/stop ]]; do {FIO} {VERIFY} --filename={disk} --randrepeat=0 >/tmp/fio.log 2>&1 || break
         done; [[ -e /tmp/stop ]] && grep -q 'err= 0' /tmp/fio.log && echo good >/tmp/verdict || echo bad >/tmp/verdict
        ) </dev/null >/dev/null 2>&1 &""")
    try:
        yield
    finally:
        verdict = guest.sh("touch /tmp/stop; within 200 grep . /tmp/verdict")
    assert verdict == "good", guest.sh("cat /tmp/fio.log")


def wait_for_commands(node, path, count=40):
    goal = int(paths_of(node)[path]["commands"]) + count
    wait_until(lambda: int(paths_of(node)[path]["commands"]) >= goal, f"commands on {path}")


def test_paths_fail_and_return_under_verified_load(guest, attach):
    node, paths = attach("sector_size=4096")
    mdisk = node.json("lsmdisk -bytes mdisk0")
    assert (mdisk["path_count"], int(mdisk["capacity"]), int(mdisk["block_size"])) == ("2", 48 * MIB, 4096)
    # scsi_debug derives each port's ALUA state from its adapter's number.
    rank = {path: adapter_number(guest, path) % 3 for path in paths}
    best, second = sorted(paths, key=rank.get)
    assert {path: view["group"] for path, view in paths_of(node).items()} == {
        path: ["optimized", "non-optimized", "standby"][rank[path]] for path in paths
    }

    node.provision(mib=16, options="-cache none")
    assert guest.sh(f"cat {sysfs(best)}/timeout {sysfs(best)}/scsi_disk/*/max_retries").split() == ["10", "0"]
    disk = log_in(guest, node)
    node.svcctl("detectmdisk")
    assert len(node.json("lsmdisk")) == 1, f"our own vdisk, {disk}, was taken as an mdisk"

    with verified_load(guest, disk):
        wait_for_commands(node, best)
        guest.sh(f"echo offline >{sysfs(best)}/state")
        wait_for_commands(node, second)
        assert paths_of(node)[best]["state"] == "failed"
        guest.sh(f"echo running >{sysfs(best)}/state")
        wait_for_commands(node, best)

        guest.sh(f"sg_reset --device {best}")
        wait_for_commands(node, best)

        adapter = adapter_number(guest, best)
        guest.sh(f"echo 1 >{sysfs(best)}/delete")
        wait_for_commands(node, second)
        guest.sh(f"echo '- - -' >/sys/class/scsi_host/host{adapter}/scan")
        (best,) = wait_until(lambda: set(disks(guest)) - {second}, "the path to be found again")
        wait_until(lambda: paths_of(node).get(best, {}).get("state") == "active", "the path to return by itself")
        wait_for_commands(node, best)

        for fault in RECOVERED_ERROR, TRANSPORT_ERROR:
            guest.sh(f"echo {fault} >{KNOBS}/opts; echo 10 >{KNOBS}/every_nth")
            wait_for_commands(node, best)
        guest.sh(f"echo 0 >{KNOBS}/every_nth")


def test_an_image_is_served_with_its_medium_errors_and_handed_back(guest, attach):
    node, paths = attach()
    checksum = "dd bs=1M count=4 iflag=direct status=none if={} | md5sum".format
    guest.sh(f"mkfs.ext4 -q -E nodiscard {paths[0]} 4M")
    original = guest.sh(checksum(paths[0]))
    node.svcctl("mkmdiskgrp -name pool0 -ext 16")
    node.svcctl("mkvdisk -name image -mdiskgrp pool0 -vtype image -mdisk mdisk0 -cache none")
    node.svcctl("mkhost -name host0 -iscsiname", HOST_IQN)
    node.svcctl("mkvdiskhostmap -host host0 image")
    disk = log_in(guest, node)
    assert guest.sh(checksum(disk)) == original

    states = [view["state"] for view in paths_of(node).values()]
    guest.sh(f"echo {MEDIUM_ERROR} >{KNOBS}/opts")
    read = f"sg_dd if={disk} blk_sgio=1 of=/dev/null bs=512 count=8 skip={{}}".format
    assert guest.try_sh(read(BAD_LBA)).returncode == 3  # sg3_utils' status for a medium error.
    guest.sh(read(BAD_LBA - 8))
    assert [view["state"] for view in paths_of(node).values()] == states
    assert node.json("lsmdisk mdisk0")["status"] == "online"
    guest.sh(f"echo 0 >{KNOBS}/opts; iscsi_logout")

    node.svcctl("rmvdisk -force image")
    assert guest.sh(checksum(paths[1])) == original
    guest.sh(f"e2fsck -fn {paths[1]}")


def test_kernel_paths_are_fenced_by_reservation(guest):
    """scsi_debug has no reservations, so here the disks are two of the kernel's sessions to tgt."""

    def write_and_read(fill):
        with contextlib.closing(guest.create(Session, node.portal(), node.target_name(), 0)) as host:
            host.write(0, fill * 512)
            assert host.read(0, 1) == fill * 512

    with contextlib.ExitStack() as cleanup:
        array = cleanup.push(guest.create(Array))
        array.add_lun(48)
        cleanup.callback(guest.sh, "iscsi_logout")
        guest.sh(
            f"iscsi_login default 127.0.0.1:{array.port}; iscsiadm -m session -o new -r /sys/class/iscsi_session/*"
        )
        paths = wait_until(lambda: len(found := disks(guest, "iscsi_tcp")) == 2 and found, "both paths")
        node = cleanup.enter_context(guest.node(mdisks=0, cache_mib=16, transports=("iscsi",)))
        cleanup.callback(lambda: print(node.log()[-6000:]))
        node.config = node.config | {"backend": {"paths": paths, "probe_interval": "500ms"}}
        start_with_both_paths(node)
        node.provision(mib=16, options="-cache none")
        assert node.json("lsmdisk mdisk0")["fencing"] == "reservation"
        first = wait_until(lambda: len(found := array.registered_keys()) == 2 and found, "a key for each path")

        guest.sh(f"echo offline >{sysfs(paths[0])}/state")
        write_and_read(b"a")
        wait_until(lambda: len(array.registered_keys()) == 1, "the failed path's key to be preempted")
        guest.sh(f"echo running >{sysfs(paths[0])}/state")

        node.kill()
        node.start()
        wait_until(lambda: node.json("lsmdisk mdisk0")["status"] == "online", "the mdisk")
        write_and_read(b"b")
        wait_until(lambda: len(found := array.registered_keys()) == 2 and not found & first, "new keys")
