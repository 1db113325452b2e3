"""SRP and iSER beside the kernel's target, LIO, under Linux's own initiators in one guest."""

import json
from dataclasses import replace
from functools import partial

from bench.load import Plan
from bench.report import Row, Target
from harness.guest import ADDRESS, Guest
from harness.node import Node
from harness.system import ROOT

DRIVERS = {"SRP": "ib_srp", "iSER": "iscsi_iser"}
VENDORS = {"svcnode": "SVCNODE", "LIO": "LIO-ORG"}
DISK_MIB = 64
CACHE_MIB = 256
LIO_SRP_PORT, LIO_ISER_PORT = 5556, 3261
FIO = "fio --name=load --thread --direct=1 --ioengine=libaio --output-format=json"


def _log_in(guest: Guest, node: Node) -> None:
    guest.srp_login(node)
    guest.sh(
        f"source {ROOT}/tools/in-guest/lio.sh; start_lio {DISK_MIB} {LIO_SRP_PORT} {LIO_ISER_PORT}\n"
        f"srp_login {ADDRESS}:{LIO_SRP_PORT} $(lio_guid) $(lio_guid)\n"
        f"iscsi_login iser {node.portal('iser')}; iscsi_login iser {ADDRESS}:{LIO_ISER_PORT}"
    )


def _find_disk(guest: Guest, driver: str, vendor: str) -> str:
    """Linux sets a queue up by what its disk reports, so this makes them all alike."""
    return guest.sh(
        f"find_disk() {{ for disk in $(disks_of {driver}); do\n"
        f"  grep -q {vendor} /sys/block/${{disk##*/}}/device/vendor && return; done; false; }}\n"
        "within 120 find_disk; udevadm settle; cd /sys/block/${disk##*/}/queue\n"
        "echo none >scheduler; echo 2 >nomerges; echo 0 >add_random; echo 0 >rotational; echo $disk"
    )


def _iops(guest: Guest, disk: str, direction: str, seconds: float) -> float:
    """It ends with a flush, or svcnode would destage during LIO's run."""
    report = guest.sh(
        f"{FIO} --filename={disk} --rw=rand{direction} --bs=4k --iodepth=32 --norandommap --randrepeat=0"
        f" --gtod_reduce=1 --time_based --ramp_time=300ms --runtime={round(seconds * 1000)}ms; sync {disk}"
    )
    return float(json.loads(report)["jobs"][0][direction]["iops"])


def rdma(plan: Plan) -> list[Row]:
    """SRP and iSER from cache, beside LIO, on Soft-RoCE in a guest."""
    # The guest's scheduler changes its mind every few seconds, so many short runs say more than a few long ones.
    plan = replace(plan, rounds=2 * plan.rounds + 1, seconds=plan.seconds / 2)
    plan.progress.say("booting the guest")
    with Guest() as guest, guest.node(cache_mib=CACHE_MIB, transports=("srp", "iser")) as node:
        plan.progress.say("starting both targets, and logging in")
        node.start()
        node.provision(mib=DISK_MIB, host_options=guest.host_options())
        _log_in(guest, node)
        disks = {
            (protocol, name): _find_disk(guest, driver, vendor)
            for protocol, driver in DRIVERS.items()
            for name, vendor in VENDORS.items()
        }
        for name in VENDORS:
            guest.sh(f"{FIO} --filename={disks['SRP', name]} --rw=write --bs=256k --iodepth=4 --end_fsync=1")

        def measure(protocol: str, name: str, direction: str) -> dict[str, float]:
            return {name: _iops(guest, disks[protocol, name], direction, plan.seconds)}

        rows = []
        for direction in "read", "write":
            for protocol in DRIVERS:
                what = f"{protocol}, 4 KiB {direction}s, depth 32, IOPS"
                samples = plan.alternate(what, *(partial(measure, protocol, name, direction) for name in VENDORS))
                rows.append(Row(what, samples.pop("svcnode"), samples, Target(least=1.2), "LIO"))
        guest.sh("log_out_everywhere")
        guest.check_kernel()
        return rows
