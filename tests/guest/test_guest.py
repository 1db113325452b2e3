"""The guest itself: the other guest tests mean nothing if it hides a failure."""

import pytest

from harness.guest import GuestError
from harness.system import CommandError, wait_until


def test_soft_roce_is_up(guest):
    assert "state ACTIVE" in guest.sh("rdma link show rxe0/1")


def test_a_failure_anywhere_in_a_script_is_reported(guest):
    with pytest.raises(CommandError, match="exited with 3"):
        guest.sh("(exit 3) | cat; true")


@pytest.mark.parametrize("fault", ["BUG: planted by a test", "WARNING: planted by a test"])
def test_a_kernel_fault_is_reported(guest, fault):
    guest.sh(f"echo '<2>{fault}' >/dev/kmsg")
    wait_until(lambda: fault in guest.kernel_log(), "the console to show it")
    with pytest.raises(GuestError, match=fault):
        guest.check_kernel()
