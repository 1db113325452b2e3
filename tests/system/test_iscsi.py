"""iSCSI over TCP as libiscsi sees it."""

import random
import re

import pytest

from harness.iscsi import HOST_IQN, Session, SessionError
from harness.system import MIB, free_port, output_of, run

SECRET, TARGET_SECRET = "the-host-secret", "the-target-secret"


def discover(portal, initiator=HOST_IQN, secret=None, target_chap=None):
    environment = {"CHAP_USERNAME": initiator, "CHAP_PASSWORD": secret} if secret else {}
    if target_chap:
        environment |= {"CHAP_TARGET_USERNAME": target_chap[0], "CHAP_TARGET_PASSWORD": target_chap[1]}
    settings = [f"LIBISCSI_{name}={value}" for name, value in environment.items()]
    return run(["env", *settings, "iscsi-ls", "-i", initiator, f"iscsi://{portal}"])


def portals_in(done):
    return set(re.findall(r"Portal:(\S+),1$", output_of(done), re.MULTILINE))


def test_discovery_lists_every_portal_and_each_serves_the_same_disk(make_node):
    node = make_node(start=False)
    portals = [f"{address}:{free_port()}" for address in ("127.0.0.1", "127.0.0.2", "[::1]")]
    node.config["listen"]["iscsi"] = portals
    node.start()
    node.provision()
    for number, portal in enumerate(portals):
        assert portals_in(discover(portal)) == set(portals)
        with Session(portal, node.target_name()) as session:
            assert session.read(0, 1) == bytes([number]) * 512
            session.write(0, bytes([number + 1]) * 512)


@pytest.mark.parametrize("header_digest", [False, True])
def test_data_arrives_whole_however_the_host_chooses_to_send_it(node, header_digest):
    node.provision()
    dice = random.Random(1)
    for immediate_data, initial_r2t in [(True, False), (True, True), (False, False), (False, True)]:
        with node.login(header_digest=header_digest, immediate_data=immediate_data, initial_r2t=initial_r2t) as session:
            for size in (512, 4096, 65536 + 512, 262144, 262144 + 512, MIB + 512, 4 * MIB):
                lba, data = dice.randrange(100), dice.randbytes(size)
                session.write(lba, data)
                assert session.read(lba, size // 512) == data
            session.logout()
    node.wait_for_log("it logged out")


def test_libiscsi_passes_its_protocol_suites(node):
    node.provision()
    output = output_of(run(["iscsi-test-cu", "--dataloss", "-i", HOST_IQN, "-t", "iSCSI", node.url()]))
    total, ran, passed = map(int, re.search(r"^ +tests +(\d+) +(\d+) +(\d+)", output, re.MULTILINE).groups())
    assert total == ran == passed >= 15, output
    assert "[SKIPPED]" not in output.partition("Suite:")[2], output


def test_an_unknown_host_sees_nothing_and_the_log_says_who_and_why(node):
    node.provision()
    stranger = "iqn.2026-12.test:stranger"
    assert portals_in(discover(node.portal(), stranger)) == set()
    with pytest.raises(SessionError, match="Authorization failure"):
        node.login(initiator=stranger)
    node.wait_for_log(rf"refused {stranger} at 127\.0\.0\.1:\d+: no host has this name")
    with pytest.raises(SessionError, match="not found"):
        Session(node.portal(), "iqn.2026-12.test:elsewhere")
    node.wait_for_log(f"refused {HOST_IQN} .*: it asked for target iqn.2026-12.test:elsewhere")


def test_chap_guards_login_and_discovery_in_both_directions(node):
    node.provision()
    target = node.target_name()

    def gets_in(secret=None, target_secret=None):
        target_chap = target_secret and (target, target_secret)
        listing = discover(node.portal(), secret=secret, target_chap=target_chap)
        try:
            with node.login(chap=secret and (HOST_IQN, secret), target_chap=target_chap) as session:
                session.read(0, 1)
        except SessionError:
            assert listing.returncode != 0
            assert target not in listing.stdout
            return False
        assert portals_in(listing) == {node.portal()}
        return True

    node.svcctl("chhost -chapsecret", SECRET, "host0")
    assert gets_in(SECRET)
    for attempt, reason in [
        ((), "it did not authenticate"),
        (("some-other-secret",), "its CHAP secret is not the one"),
        ((SECRET, TARGET_SECRET), "has no target secret"),
    ]:
        assert not gets_in(*attempt)
        node.wait_for_log(f"refused {HOST_IQN} .*{reason}")

    node.svcctl("chhost -targetchapsecret", TARGET_SECRET, "host0")
    assert gets_in(SECRET, TARGET_SECRET)
    assert not gets_in(SECRET, "some-other-secret")
    assert "-secret" not in node.log()


def test_only_a_host_that_has_authenticated_ends_its_earlier_session(node):
    node.provision()
    node.svcctl("chhost -chapsecret", SECRET, "host0")
    chap = (HOST_IQN, SECRET)
    with node.login(chap=chap) as old, node.login(chap=chap) as other_port:
        with pytest.raises(SessionError):
            node.login(isid=old.isid, chap=(HOST_IQN, "some-other-secret"))
        old.write(0, b"o" * 512)
        with node.login(isid=old.isid, chap=chap) as new:
            assert new.read(0, 1) == other_port.read(0, 1) == b"o" * 512
            with pytest.raises(SessionError):
                old.read(0, 1)
