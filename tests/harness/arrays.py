"""A disk array for the node's back end: Debian's tgtd, on loopback, with files in RAM."""

import contextlib
import os
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.iscsi import Session
from harness.system import DIE_WITH_PARENT, MIB, free_port, output_of, run, wait_until

TARGET = "iqn.2026-12.test:array"


class Array:
    """Running once made. tgt builds each WWID from `serial` and the LUN, so arrays of one serial claim the same.

    `wrapper` is a command that execs tgtd, such as taskset.
    """

    def __init__(self, serial: int = 1, wrapper: Sequence[str] = ()) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="svcarray-", dir="/dev/shm"))
        self.port = free_port()
        self.files: dict[int, Path] = {}  # By LUN, from 1: tgt's LUN 0 is a controller.
        self.sector_bytes: dict[int, int] = {}
        self._serial = serial
        self._own_socket = ("env", f"TGT_IPC_SOCKET={self.directory}/control")
        portal = f"portal=127.0.0.1:{self.port}"
        with (self.directory / "tgtd.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*DIE_WITH_PARENT, *wrapper, *self._own_socket, "/usr/sbin/tgtd", "--foreground", "--iscsi", portal],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: self._tgtadm("system", "show").returncode == 0, "tgtd")
        self._change("target", "new", "--targetname", TARGET)
        self._change("target", "bind", "--initiator-address", "ALL")

    def __enter__(self) -> "Array":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()  # tgtd ignores SIGTERM while it has a target.
        self._process.wait()
        shutil.rmtree(self.directory)

    def add_lun(self, mib: int = 128, sector_bytes: int = 512) -> int:
        """A new thin LUN of zeros."""
        lun = len(self.files) + 1
        file = self.directory / f"lun{lun}"
        file.touch()
        os.truncate(file, mib * MIB)
        self._change("logicalunit", "new", "--lun", lun, "--backing-store", file, "--blocksize", sector_bytes)
        self._change("logicalunit", "update", "--lun", lun, "--params", "thin_provisioning=1")
        self.files[lun], self.sector_bytes[lun] = file, sector_bytes
        return lun

    def negotiate(self, **keys: object) -> None:
        """Sets what later logins are offered. tgt's default segment is 8 KiB, so most writes wait for R2T."""
        for name, value in keys.items():
            self._change("target", "update", "--name", name, "--value", value)

    def require_chap(self, user: str, secret: str) -> None:
        output_of(self._tgtadm("account", "new", "--user", user, "--password", secret))
        self._change("account", "bind", "--user", user)

    def url(self, lun: int = 1) -> str:
        """Straight to the server, through no cable."""
        return f"iscsi://127.0.0.1:{self.port}/{TARGET}/{lun}"

    def login(self, lun: int = 1, **options: Any) -> Session:
        return Session(f"127.0.0.1:{self.port}", TARGET, lun, block_size=self.sector_bytes[lun], **options)

    def registered_keys(self, lun: int = 1) -> set[int]:
        with self.login(lun) as outsider:
            data = outsider.execute(struct.pack(">B6xHx", 0x5E, 1024), data_in=1024)
        return {key for (key,) in struct.iter_unpack(">Q", data[8 : 8 + int.from_bytes(data[4:8], "big")])}

    def holds(self, sector: bytes) -> bool:
        """Whether these bytes are anywhere on any LUN."""
        for path in self.files.values():
            with path.open("rb", buffering=0) as file, contextlib.suppress(OSError):  # There is no more data.
                while True:
                    start = file.seek(file.tell(), os.SEEK_DATA)
                    if sector in os.pread(file.fileno(), file.seek(start, os.SEEK_HOLE) - start, start):
                        return True
        return False

    def _tgtadm(self, mode: str, operation: str, *words: object) -> "subprocess.CompletedProcess[str]":
        return run([*self._own_socket, "/usr/sbin/tgtadm", "--lld", "iscsi", "--mode", mode, "--op", operation, *words])

    def _change(self, mode: str, operation: str, *words: object) -> None:
        output_of(self._tgtadm(mode, operation, "--tid", self._serial, *words))
