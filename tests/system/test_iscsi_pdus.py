"""iSCSI over TCP PDU by PDU, and hosts that break its rules."""

import contextlib
import random
import resource
from pathlib import Path

import pytest

from harness import raw_iscsi as raw
from harness.raw_iscsi import FINAL, IMMEDIATE, NO_TAG, RawHost
from harness.system import KIB, MIB, wait_until

DIGESTS = {"HeaderDigest": "CRC32C", "DataDigest": "CRC32C"}
WINDOW = 128


@pytest.fixture
def connect(node):
    """connect() gives a `RawHost` that has yet to log in."""
    with contextlib.ExitStack() as cleanup:
        yield lambda: cleanup.enter_context(contextlib.closing(RawHost(node.portal())))


@pytest.fixture
def log_in(node, connect):
    """log_in(**keys) gives one that is logged in to a vdisk, and has taken its unit attentions."""
    node.provision()
    target = node.target_name()

    def make(**keys):
        host = connect()
        assert host.log_in(TargetName=target, **keys).login_status == 0
        wait_until(lambda: host.ask(host.encode(raw.COMMAND, FINAL)).status == 0, "a ready LUN")
        return host

    return make


def on_disk(node, size):
    with node.login() as session:
        return session.read(0, size // 512)


def is_good(pdu):
    return (pdu.opcode, pdu.response, pdu.status) == (raw.RESPONSE, 0, 0)


def address_of(host):
    return "{}:{}".format(*host.socket.getsockname())


def test_the_digest_here_is_that_of_the_standard():
    assert raw.digest(bytes(32)) == bytes.fromhex("aa36918a")


def test_what_is_negotiated_governs_every_transfer(node, log_in):
    limits = {"FirstBurstLength": 2048, "MaxBurstLength": 8192, "InitialR2T": "No"} | DIGESTS
    wishes = {"ErrorRecoveryLevel": 2, "MaxConnections": 8, "MaxOutstandingR2T": 4, "X-test.key": 1}
    host = log_in(MaxRecvDataSegmentLength=1500, **limits, **wishes)
    assert host.agreed == {key: str(value) for key, value in limits.items()} | {
        "ErrorRecoveryLevel": "0",
        "MaxConnections": "1",
        "MaxOutstandingR2T": "1",
        "X-test.key": "NotUnderstood",
        "MaxRecvDataSegmentLength": "262144",
        "TargetPortalGroupTag": "1",
    }

    data = random.Random(1).randbytes(20 * KIB)
    pdu = host.ask(
        host.write_command(1, 0, len(data), data[:511], False) + host.data_out(1, NO_TAG, 511, data[511:2048])
    )
    for offset, length in [(2048, 8192), (10240, 8192), (18432, 2048)]:
        assert (pdu.opcode, pdu.offset, pdu.length) == (raw.R2T, offset, length)
        pdu = host.ask(host.data_out(1, pdu.transfer_tag, offset, data[offset : offset + length]))
    assert is_good(pdu)
    assert on_disk(node, len(data)) == data

    pdus = [host.ask(host.read_command(2, 0, len(data)))]
    while not pdus[-1].flags & raw.HAS_STATUS:
        pdus.append(host.receive())
    assert b"".join(pdu.data for pdu in pdus) == data
    assert max(len(pdu.data) for pdu in pdus) == 1500
    assert [pdu.offset + len(pdu.data) for pdu in pdus if pdu.flags & FINAL] == [8192, 16384, len(data)]

    assert host.ping(b"odd").data == b"odd"
    host.send(host.encode(raw.LOGOUT | IMMEDIATE, FINAL))
    assert [(pdu.opcode, pdu.response) for pdu in host.last_words()] == [(raw.LOGOUT_RESPONSE, 0)]


def test_damaged_data_is_rejected_and_never_written(node, log_in):
    for solicited in (False, True):
        host = log_in(**DIGESTS)
        if solicited:
            pdu = host.data_out(1, host.ask(host.write_command(1, 0, 4096)).transfer_tag, 0, b"x" * 4096)
        else:
            pdu = host.write_command(1, 0, 4096, b"x" * 4096)
        host.send(pdu.replace(b"xxxx", b"xyxx", 1))
        assert [(each.opcode, each.response, each.data) for each in host.last_words()] == [(raw.REJECT, 2, pdu[:48])]
    assert on_disk(node, 4096) == bytes(4096)


def test_a_malformed_pdu_costs_that_connection_only(node, connect, log_in):
    bystander = log_in()
    faults = {
        "a header's digest was wrong": lambda host: host.write_command(1, 0, 512, b"x" * 512).replace(b"\x8a", b"\x88"),
        "more immediate data": lambda host: host.write_command(1, 0, 512, b"x" * 1024),
        "a longer PDU": lambda host: host.encode(raw.NOP_OUT, FINAL, bytes(256 * KIB + 4))[:52],
        "only a target may send": lambda host: host.encode(raw.DATA_IN, FINAL),
        "log in twice": lambda host: host.encode(raw.LOGIN | IMMEDIATE, 0x87),
        "skipped a command number": lambda host: [host.write_command(1, 0, 512, b"x" * 512) for _ in range(2)][1],
        "out of order": lambda host: host.data_out(
            1, host.ask(host.write_command(1, 0, 1024)).transfer_tag, 512, b"x" * 512
        ),
    }
    for reason, fault in faults.items():
        host = log_in(HeaderDigest="CRC32C")
        host.send(fault(host))
        assert host.last_words() == []
        node.wait_for_log(f"ended the session of .* at {address_of(host)}: .*{reason}")
        assert bystander.ping().data == b"ping"

    browser = connect()
    browser.send(b"GET / HTTP/1.1\r\n" + b"Accept: */*\r\n" * 100)
    assert browser.last_words() == []
    assert on_disk(node, 1024) == bytes(1024)


def test_a_strangers_name_stays_text(node, connect):
    name = "iqn.2026-12.test:\udcff\"'$(x){}%s"
    assert connect().log_in(InitiatorName=name, TargetName="any").login_status == 0x0202
    assert connect().log_in(InitiatorName="iqn.a\nerror: forged", TargetName="any").login_status == 0x0200
    assert [row["name"] for row in node.json("lshostcandidate")] == [name.replace("\udcff", "\ufffd")]
    node.wait_for_log("has blanks in it")
    assert "forged" not in node.log()


def test_a_write_of_a_reinstated_session_never_lands(node, log_in):
    old = log_in(isid=0x123456)
    late = old.data_out(1, old.ask(old.write_command(1, 0, 4096)).transfer_tag, 0, b"o" * 4096)
    old.send(late[:-1])
    new = log_in(isid=0x123456)
    assert is_good(new.ask(new.write_command(1, 0, 4096, b"n" * 4096)))
    with contextlib.suppress(ConnectionError):
        old.send(late[-1:])
    assert old.last_words() == []
    assert on_disk(node, 4096) == b"n" * 4096


def test_an_aborted_write_never_lands(node, log_in):
    host = log_in()
    request = host.ask(host.write_command(1, 0, 512))
    overtaken = host.write_command(2, 1, 512, b"x" * 512)
    for victim in (1, 2):
        victim_sn = (host.command_sn - 3 + victim).to_bytes(4, "big")
        answer = host.ask(host.encode(raw.TASK_REQUEST | IMMEDIATE, FINAL | 1, tag=9, word=victim, tail=victim_sn))
        assert (answer.opcode, answer.response) == (raw.TASK_RESPONSE, 0)
    host.send(host.data_out(1, request.transfer_tag, 0, b"x" * 512) + overtaken)
    assert host.ask(host.read_command(3, 0, 1024)).data == bytes(1024)


def resident_mib(node):
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) // KIB


def serves_a_newcomer(node):
    """With more data than the cache holds, so that it needs pages that others have had."""
    data = random.randbytes(MIB)
    with node.login() as session:
        for number in range(80):
            session.write(number % 64 * 2048, data)
        return session.read(0, 2048) == data


@pytest.mark.parametrize("open_files", [None, 128])
def test_a_thousand_connections_that_never_log_in_keep_nobody_out(node, connect, log_in, open_files):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if open_files:
        resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (open_files, open_files))
    bystander, target, memory = log_in(), node.target_name(), resident_mib(node)
    for number in range(1000):
        connect().send(b"C" * (number % 48))
    assert bystander.ping().data == b"ping"
    assert connect().log_in(TargetName=target).login_status == 0
    assert len(list(Path(f"/proc/{node.pid}/fd").iterdir())) < 350
    assert resident_mib(node) - memory < 32
    assert node.target_name() == target


def test_a_host_that_exceeds_its_window_gets_no_more_than_it(node, log_in):
    host = log_in()
    first = host.command_sn
    host.send(b"".join(host.write_command(tag, 0, 512) for tag in range(1000)))
    requests = [host.receive() for _ in range(WINDOW)]
    assert [(pdu.opcode, pdu.tag) for pdu in requests] == [(raw.R2T, tag) for tag in range(WINDOW)]
    echo = host.ping()
    assert (echo.opcode, echo.expected_command_sn, echo.max_command_sn) == (
        raw.NOP_IN,
        first + WINDOW,
        first + WINDOW - 1,
    )
    assert serves_a_newcomer(node)


def test_stalled_and_silent_hosts_cost_others_nothing_and_expire(node, connect, log_in):
    """All at once, as each takes many seconds."""
    stranger, silent, deaf, withholding, bystander = connect(), log_in(), log_in(), log_in(), log_in()
    seeker = connect()
    assert seeker.log_in(SessionType="Discovery").login_status == 0
    deaf.send(b"".join(deaf.read_command(tag, tag % 64 * 2048, MIB) for tag in range(WINDOW)))
    withholding.send(b"".join(withholding.write_command(tag, tag % 64 * 2048, MIB) for tag in range(WINDOW)))
    assert serves_a_newcomer(node)

    def ended(host, reason):
        bystander.ping()
        return f"at {address_of(host)}: {reason}" in node.log()

    wait_until(lambda: ended(deaf, "it stopped reading"), "the host that stopped reading to be dropped")
    wait_until(lambda: ended(withholding, "it did not send the data"), "the host that sends no data to be dropped")
    wait_until(lambda: ended(silent, "it fell silent"), "the silent host to be dropped")
    assert [(pdu.opcode, pdu.tag) for pdu in silent.last_words()] == [(raw.NOP_IN, NO_TAG)]
    assert stranger.last_words() == seeker.last_words() == []
    assert bystander.ping().data == b"ping"
