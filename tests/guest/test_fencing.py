"""Persistent reservations between two hosts, one on SRP and one on iSER, driven by sg_persist."""

import re

import pytest

from harness.iscsi import HOST_IQN

RESERVATION_CONFLICT = 24  # The exit status of sg3_utils.
WRITE_EXCLUSIVE_REGISTRANTS_ONLY, EXCLUSIVE_ACCESS = 5, 3


class Host:
    def __init__(self, guest, driver, key):
        self.guest, self.key, self.disk = guest, key, guest.disk(driver)

    def run(self, command):
        """After taking any unit attentions, which the other host's commands raise."""
        return self.guest.try_sh(f"for _ in 1 2 3 4; do sg_turs {self.disk} && break; done &>/dev/null; {command}")

    def persist(self, options):
        done = self.run(f"sg_persist --no-inquiry {options} {self.disk}")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def register(self):
        self.persist(f"--out --register-ignore --param-aptpl --param-sark={self.key}")

    def out(self, options):
        self.persist(f"--out --param-rk={self.key} {options}")

    def keys(self):
        return set(re.findall(r"^\s+(0x\w+)$", self.persist("--read-keys"), re.M))

    def may(self, action):
        commands = {
            "read": f"sg_raw -r 512 {self.disk} 28 0 0 0 0 0 0 0 1 0",
            "write": f"sg_raw -s 512 -i /dev/zero {self.disk} 2a 0 0 0 0 0 0 0 1 0",
        }
        done = self.run(commands[action])
        assert done.returncode in (0, RESERVATION_CONFLICT), done.stderr
        return done.returncode == 0


@pytest.fixture(scope="module")
def node(guest):
    with guest.node() as node:
        node.start()
        node.provision(mib=16, host_options=f"-srpid {guest.sh('srp_initiator_id')}")
        node.svcctl(f"mkhost -name host1 -iscsiname {HOST_IQN}")
        node.svcctl("mkvdiskhostmap -force -host host1 vdisk0")
        guest.srp_login(node)
        guest.sh(f"reconnect_srp_promptly; iscsi_login iser {node.portal('iser')}")
        yield node
        guest.sh("log_out_everywhere")


@pytest.fixture
def hosts(guest, node):
    hosts = {"srp": Host(guest, "ib_srp", "0xa"), "iser": Host(guest, "iscsi_iser", "0xb")}
    for host in hosts.values():
        host.register()
    yield hosts
    hosts["srp"].register()
    hosts["srp"].out("--clear")


@pytest.mark.parametrize(("winner", "loser"), [("srp", "iser"), ("iser", "srp")])
def test_one_host_fences_the_other(hosts, winner, loser):
    winner, loser = hosts[winner], hosts[loser]
    loser.out(f"--reserve --prout-type={WRITE_EXCLUSIVE_REGISTRANTS_ONLY}")
    assert winner.may("write")
    assert loser.may("write")

    winner.out(f"--preempt-abort --param-sark={loser.key} --prout-type={WRITE_EXCLUSIVE_REGISTRANTS_ONLY}")
    assert loser.keys() == {winner.key}
    assert not loser.may("write")
    assert loser.may("read")
    assert winner.may("write")


@pytest.mark.parametrize(("holder", "other", "end"), [("srp", "iser", "kill"), ("iser", "srp", "stop")])
def test_a_reservation_survives_a_restart(guest, node, hosts, holder, other, end):
    holder, other = hosts[holder], hosts[other]
    holder.out(f"--reserve --prout-type={EXCLUSIVE_ACCESS}")
    getattr(node, end)()
    node.start()
    for host in holder, other:  # Each initiator logs in again by itself.
        guest.sh(f"within 120 sg_inq {host.disk}")

    assert other.keys() == {holder.key, other.key}
    assert f"Key={holder.key}" in other.persist("--read-reservation")
    assert not other.may("read")
    assert not other.may("write")
    assert holder.may("write")
