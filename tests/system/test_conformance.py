"""libiscsi's conformance suite over two paths, held to the results that docs/scsi.md gives."""

import fnmatch
import re
import struct
from concurrent.futures import ThreadPoolExecutor

from harness.system import ROOT, run

INITIATOR = "iqn.2007-10.com.github:sahlberg:libiscsi:iscsi-test"
# For each kind of vdisk: the fewest clean tests, and those that ask for what the standard forbids.
EXPECTED = {
    "-blocksize 512": (205, {"GetLBAStatus.UnmapSingle"}),
    "-rsize 0% -autoexpand": (205, {"GetLBAStatus.UnmapSingle"}),
    "-blocksize 4096": (196, {f"ProutReserve.Access{kind}" for kind in ("EA", "WE", "EARO", "WERO", "EAAR", "WEAR")}),
}


def score(node, options):
    lun = node.provision(mib=256, options=options, host_options=f"-iscsiname {INITIATOR},{INITIATOR}-2")
    paths = [f"iscsi://{node.portal(index=index)}/{node.target_name()}/{lun}" for index in range(2)]
    done = run([ROOT / "tools/conformance", "-v", *paths], seconds=800)
    return done.stdout + done.stderr


def has_documented_reason(test):
    section = (ROOT / "docs/scsi.md").read_text().split("### Skipped tests")[1].split("\n#")[0]
    cells = re.findall(r"^\|(.+)\| \w.+\|$", section, re.MULTILINE)
    return any(fnmatch.fnmatchcase(test, pattern) for pattern in re.findall(r"`(\S+)`", " ".join(cells)))


def test_only_tests_that_contradict_the_standard_fail_and_each_skip_has_a_reason(make_node):
    # Side by side, as the suite spends much of its time asleep; and on a node each, as it resets targets.
    nodes = [make_node(transports=("iscsi", "iscsi")) for _ in EXPECTED]
    with ThreadPoolExecutor() as threads:
        reports = list(threads.map(score, nodes, EXPECTED))
    print(*reports, sep="\n")
    for report, (fewest_clean, contradictory) in zip(reports, EXPECTED.values(), strict=True):
        assert set(re.findall(r"^failed +(\S+):", report, re.MULTILINE)) == contradictory
        assert int(re.search(r"(\d+) clean", report)[1]) >= fewest_clean
        skipped = re.findall(r"^skipped +(\S+):", report, re.MULTILINE)
        assert [test for test in skipped if not has_documented_reason(test)] == []


def test_lba_status_starts_at_the_block_asked_for_even_inside_a_physical_block(node):
    """GetLBAStatus.UnmapSingle, with the answer that SBC requires."""
    with node.login(node.provision()) as session:
        for unmapped in (8, 248):
            session.write(0, b"x" * 264 * 512)
            session.unmap(0, unmapped)
            for lba in (unmapped, unmapped + 1, unmapped + 8):
                status = session.execute(struct.pack(">BBQI2x", 0x9E, 0x12, lba, 24), data_in=24)
                first, blocks, deallocated = struct.unpack(">8xQIB3x", status)
                assert (first, deallocated) == (lba, 0)
                assert first + blocks >= 264
