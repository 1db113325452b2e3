"""Losing a whole system, rebuilding it, and finding its copies of the configuration on an mdisk."""

import os
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.checksum import crc32c
from harness.node import Node, to_toml
from harness.system import BIN, MIB, run, wait_until

PAGE = 4096
AREA, AREA_BYTES = MIB, 4 * MIB  # On an mdisk of up to 8 GiB.
SLOT_PAGES = (AREA_BYTES // PAGE - 8) // 2
TAG_BYTES = 256
CHECKSUM_AT, VERSION_AT, PAYLOAD_AT, TICK_AT, SNAPSHOT_AT, PAGE_AT, SLOT_AT = 8, 12, 20, 64, 80, 88, 130
RUN_AT, CHANGES_AT, BEAT_AT, OVERFLOWED_AT = 48, 56, 96, 133


def read_at(file: Path, offset: int, size: int) -> bytes:
    with file.open("rb") as opened:
        opened.seek(offset)
        return opened.read(size)


def write_at(file: Path, offset: int, data: bytes) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def flip(file: Path, offset: int) -> None:
    write_at(file, offset, bytes([read_at(file, offset, 1)[0] ^ 1]))


def sealed(tag: bytearray) -> bytes:
    struct.pack_into("<I", tag, CHECKSUM_AT, 0)
    struct.pack_into("<I", tag, CHECKSUM_AT, crc32c(bytes(tag)))
    return bytes(tag)


def raise_version(file: Path, offset: int) -> None:
    """Makes the frame there a sound one of the next format."""
    tag = bytearray(read_at(file, offset, TAG_BYTES))
    tag[VERSION_AT] += 1
    write_at(file, offset, sealed(tag))


@dataclass
class Copy:
    """A single node's copy on one mdisk."""

    file: Path

    def frames(self) -> list[int]:
        """Where the snapshot in use begins, and each entry after it."""
        head = read_at(self.file, AREA, TAG_BYTES)
        start = AREA + (8 + head[SLOT_AT] * SLOT_PAGES) * PAGE
        snapshot = slice(SNAPSHOT_AT, SNAPSHOT_AT + 8)
        places = range(start, start + SLOT_PAGES * PAGE, PAGE)
        return [place for place in places if read_at(self.file, place, TAG_BYTES)[snapshot] == head[snapshot]]

    def append(self, changes: bytes) -> None:
        """Adds an entry, after a last one of a single page."""
        first, *_, last = self.frames()
        tag = bytearray(read_at(self.file, last, TAG_BYTES))
        struct.pack_into("<IQ", tag, PAYLOAD_AT, crc32c(changes), len(changes))
        struct.pack_into("<Q", tag, TICK_AT, struct.unpack_from("<Q", tag, TICK_AT)[0] + 1)
        struct.pack_into("<Q", tag, PAGE_AT, (last - first) // PAGE + 1)
        write_at(self.file, last + PAGE, sealed(tag) + changes)

    def number(self, field: int, frame: int = AREA) -> int:
        """From the head, by default."""
        return int.from_bytes(read_at(self.file, frame + field, 8), "little")

    def set_number(self, field: int, value: int, frame: int = AREA) -> None:
        tag = bytearray(read_at(self.file, frame, TAG_BYTES))
        struct.pack_into("<Q", tag, field, value)
        write_at(self.file, frame, sealed(tag))

    def whole(self) -> bytes:
        return read_at(self.file, AREA, AREA_BYTES)

    def replace(self, area: bytes = bytes(AREA_BYTES)) -> None:
        write_at(self.file, AREA, area)


def long_ports() -> str:
    """As many iSCSI names as a host may have, which fill three pages of a log and deflate badly."""
    return ",".join(f"iqn.2026-12.example:{os.urandom(101).hex()}" for _ in range(32))


def wait_for_copies(node: Node, count: int) -> None:
    wait_until(lambda: [row["status"] for row in node.json("lsconfigcopy")] == ["current"] * count, "the copies")


def make_blank(node: Node, lose_memory: bool = True) -> None:
    """Of a node that has ended."""
    shutil.rmtree(node.state_dir)
    if lose_memory:
        node.lose_memory()


def findings(report: dict[str, Any], name: str) -> list[str]:
    return [row[name] for row in report.get("findings", []) if name in row]


def recover(node: Node, options: str = "") -> dict[str, Any]:
    """Returns what recoversystem has said, once the blank node is the recovered system."""
    report = dict(node.json(f"recoversystem -execute {options}"))

    def is_reborn() -> bool:
        node.require_alive()
        return report["system_id"] in node.try_svcctl("lssystem").stdout

    wait_until(is_reborn, "the recovered system")
    return report


def check_disks(node: Node) -> "subprocess.CompletedProcess[str]":
    node.config_file.write_text(to_toml(node.config))
    return run([BIN / "svcnode", "--config", node.config_file, "--check-disks"])
