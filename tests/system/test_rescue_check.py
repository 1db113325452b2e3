"""svcnode --check-disks names what is damaged, and changes nothing."""

import json
import mmap
import sqlite3
import struct
from contextlib import closing

import pytest

from harness.copy_fixtures import FAST
from harness.rescue import (
    AREA,
    PAGE,
    TAG_BYTES,
    Copy,
    check_disks,
    flip,
    raise_version,
    wait_for_copies,
    write_at,
)


@pytest.fixture
def stopped(make_site):
    site = make_site(mdisks=2, mdisk_mib=128)
    site.make("thick", mib=1)
    site.make("thin", mib=1, options="-rsize 0% -autoexpand")
    site.run("mksnapshot -name snap thin")
    site.run(f"addvdiskcopy -mdiskgrp pool1 -syncrate {FAST} -wait thick")
    for vdisk in site.vdisks:
        vdisk.fill()
    wait_for_copies(site.node, 2)
    site.node.stop()
    return site.node


def damages(node):
    done = check_disks(node)
    lines = [line for line in done.stdout.splitlines() if line.startswith("damaged: ")]
    assert done.returncode == (1 if lines else 0), done.stdout + done.stderr
    return lines


def map_pages(file):
    """The first copy of each."""
    with file.open("rb") as disk, mmap.mmap(disk.fileno(), 0, prot=mmap.PROT_READ) as whole:
        return [place for place in range(0, len(whole), PAGE) if whole[place + 8 : place + 16] == b"SVCN-MAP"][::2]


def test_sound_disks_pass_untouched_and_every_map_page_is_looked_at(stopped):
    files = stopped.mdisk_files
    before = [file.stat().st_mtime_ns for file in files]
    pages = [(file, place) for file in files for place in map_pages(file)]
    done = check_disks(stopped)
    assert done.returncode == 0
    assert done.stdout.endswith(f"{len(pages)} map pages: 0 damaged\n")
    assert [file.stat().st_mtime_ns for file in files] == before

    for file, place in pages:
        flip(file, place + 100)
    found = damages(stopped)
    assert len(found) == len(pages)
    assert all("in one copy" in line for line in found)
    for name in "map of copy 0 of the vdisk thin", "map of copy 1 of the vdisk thick", "mirror log", "bitmap":
        assert any(name in line for line in found), name
    file, place = pages[0]
    flip(file, place + PAGE + 100)
    (line,) = (line for line in damages(stopped) if "both copies" in line)
    assert f"at byte {place} of {file}" in line


def test_damaged_labels_and_copies_are_named(stopped):
    first, second = stopped.mdisk_files
    for place, words in (Copy(first).frames()[-1] + TAG_BYTES + 20, "some of it is damaged"), (AREA + 40, "head"):
        flip(first, place)
        (line,) = damages(stopped)
        assert f"copy on {first}" in line
        assert words in line
        flip(first, place)
    flip(second, 40)
    label, mdisk = damages(stopped)
    assert f"label on {second}" in label
    assert "mdisk1" in mdisk
    write_at(second, 0, bytes(PAGE))
    assert damages(stopped) == [mdisk]
    raise_version(first, AREA)
    assert "newer svcnode" in damages(stopped)[0]


def test_an_extent_with_two_owners_is_named(stopped):
    with closing(sqlite3.connect(stopped.state_dir / "config.db")) as database:
        rows = database.execute("SELECT key, record FROM records WHERE kind = 'vdisk' ORDER BY key").fetchall()
    (_, thick), (key, thin) = ((key, json.loads(text)) for key, text in rows[:2])
    thin["plan"]["copies"][0]["placement"]["extents"] = thick["plan"]["copies"][0]["placement"]["extents"]
    record = json.dumps(thin).encode()
    Copy(stopped.mdisk_files[0]).append(struct.pack("<QIBB", key, len(record), 5, 0) + b"vdisk" + record)
    assert any("belongs to both" in line and "thick" in line and "thin" in line for line in damages(stopped))


def test_disks_of_no_system_are_an_error(make_node):
    done = check_disks(make_node(start=False))
    assert (done.returncode, done.stdout) == (1, "")
    assert "backend.paths" in done.stderr
