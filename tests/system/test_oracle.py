"""The oracle that judges the node must itself catch each kind of wrong data, and pass a correct disk."""

import threading

import pytest

from harness.iscsi import SessionError
from harness.oracle import SECTOR, Oracle, WrongDataError, stamp
from harness.workload import Workload

SECTORS = 4096


class MemoryDisk:
    def __init__(self):
        self.data = bytearray(SECTORS * SECTOR)
        self.stable = bytearray(self.data)
        self.lock = threading.Lock()
        self.answers = True

    def read(self, lba, blocks):
        return bytes(self.data[lba * SECTOR : (lba + blocks) * SECTOR])

    def write(self, lba, data, fua=False):
        with self.lock:
            for copy in (self.data, self.stable) if fua else (self.data,):
                copy[lba * SECTOR : lba * SECTOR + len(data)] = data
        if not self.answers:
            raise SessionError("no answer")

    def unmap(self, lba, blocks):
        self.write(lba, bytes(blocks * SECTOR))

    def flush(self):
        with self.lock:
            self.stable[:] = self.data

    def close(self):
        pass

    def roll_back(self):
        self.data[:] = self.stable


@pytest.fixture
def disk():
    return MemoryDisk()


@pytest.fixture
def oracle():
    return Oracle(SECTORS)


def test_a_correct_disk_passes_under_load_and_power_cuts(disk, oracle):
    for seed in range(3):
        with Workload(lambda: disk, oracle, seed=seed) as load:
            load.wait_for(500)
        oracle.verify(disk)
        disk.roll_back()
        oracle.power_lost()
        oracle.verify(disk)


def test_a_lost_write_is_caught(disk, oracle):
    oracle.write(disk, 7, 3)
    disk.roll_back()
    oracle.node_crashed()
    with pytest.raises(WrongDataError, match="LBA 7 "):
        oracle.verify(disk)


def test_data_that_outlives_an_unmap_is_caught(disk, oracle):
    oracle.write(disk, 7, 3, fua=True)
    oracle.unmap(disk, 8, 1)
    disk.roll_back()
    with pytest.raises(WrongDataError, match="LBA 8 "):
        oracle.verify(disk)


@pytest.mark.parametrize("landed", [False, True])
def test_an_unanswered_write_may_go_either_way_but_only_once(disk, oracle, landed):
    disk.answers = False
    with pytest.raises(SessionError):
        oracle.write(disk, 7, 1)
    oracle.node_crashed()
    first, second = (disk.data, disk.stable) if landed else (disk.stable, disk.data)
    disk.data = first
    oracle.verify(disk)
    disk.data = second
    with pytest.raises(WrongDataError, match="LBA 7 "):
        oracle.verify(disk)


@pytest.mark.parametrize("promise", ["fua", "flush"])
def test_a_power_cut_excuses_no_broken_promise(disk, oracle, promise):
    oracle.write(disk, 7, 1, fua=promise == "fua")
    if promise == "flush":
        oracle.flush(disk)
    oracle.power_lost()
    with pytest.raises(WrongDataError, match="LBA 7 "):
        oracle.verify(MemoryDisk())


@pytest.mark.parametrize(
    ("sector", "verdict"),
    [(stamp(2, 7, 1), "to vdisk 2, LBA 7"), (stamp(1, 8, 1), "LBA 8"), (stamp(1, 7, 1)[:-1] + b"!", "torn")],
    ids=["another vdisk", "another LBA", "torn"],
)
def test_foreign_data_is_caught(disk, oracle, sector, verdict):
    oracle.write(disk, 7, 1)
    disk.write(7, sector)
    with pytest.raises(WrongDataError, match=verdict):
        oracle.verify(disk)


def test_a_workload_reports_what_its_threads_find(disk, oracle):
    disk.unmap = lambda lba, blocks: None
    with pytest.raises(WrongDataError), Workload(lambda: disk, oracle) as load:
        load.wait_for(100_000)


def test_a_copy_must_show_an_instant_during_its_start(disk, oracle):
    def passes_as_copy(version):
        target, copy = Oracle(0), MemoryDisk()
        oracle.write(disk, 0, 1)
        seen = [disk.read(0, 1)]
        oracle.write(disk, 0, 1)
        with oracle.copied_to(target):
            seen.append(disk.read(0, 1))
            oracle.write(disk, 0, 1)
            seen.append(disk.read(0, 1))
        oracle.write(disk, 0, 1)
        copy.write(0, [*seen, disk.read(0, 1)][version])
        try:
            target.verify(copy)
        except WrongDataError:
            return False
        return True

    assert list(map(passes_as_copy, range(4))) == [False, True, True, False]
