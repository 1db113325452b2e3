"""What the system tests of the back end share."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from harness.array_rig import Rig
from harness.oracle import SECTOR, Oracle
from harness.relay import WRITES, Cable
from harness.system import MIB, wait_until
from harness.workload import Mix, Workload

VDISK_SECTORS = 16 * MIB // SECTOR
SMALL_COMMANDS = Mix(sizes=(1, 8, 8, 64, 256))


@pytest.fixture
def make_rig() -> Iterator[Callable[..., Rig]]:
    """make_rig(**options of Rig), with quick probes. A test that waits for a timeout shortens that one too."""
    with ExitStack() as cleanup:

        def make(**options: Any) -> Rig:
            quick: dict[str, Any] = {
                "cache_mib": 16,
                "probe_interval": "100ms",
                "io_timeout": "100s",
                "no_path_timeout": "100s",
            }
            rig = cleanup.enter_context(Rig(**quick | options))
            cleanup.callback(lambda: print(rig.node.log()))  # pytest shows it only for a failure.
            return rig

        yield make


@contextmanager
def verified_load(rig: Rig, host_lun: int, sectors: int = VDISK_SECTORS) -> Iterator[Workload]:
    """Host I/O that must see no error. Afterwards the array alone must hold it all, with the cache lost."""
    oracle = Oracle(sectors, vdisk=host_lun + 1)
    with Workload(lambda: rig.node.login(host_lun), oracle, mix=SMALL_COMMANDS) as load:
        try:
            load.wait_for(50)
            yield load
            load.wait_for(50)
        except BaseException:
            rig.mend_all()  # Or the workload's threads would wait on.
            raise
    verify_on_array(rig, host_lun, oracle)


def verify_on_array(rig: Rig, host_lun: int, oracle: Oracle) -> None:
    with rig.node.login(host_lun) as host:
        oracle.flush(host)
    rig.node.kill()
    rig.node.lose_memory()
    rig.node.start()
    wait_until(lambda: rig.node.vdisk(rig.vdisks[host_lun])["status"] != "offline", "the vdisk")
    with rig.node.login(host_lun) as host:
        oracle.verify(host)


def wait_for_writes(cable: Cable, lun: int = 1) -> None:
    before = cable.commands(WRITES, lun)
    wait_until(lambda: cable.commands(WRITES, lun) >= before + 5, f"writes on cable {cable.number}")


def is_blank(file: Path) -> bool:
    """True if nothing was ever written to a sparse file."""
    return file.stat().st_blocks == 0
