"""An iSCSI host: one libiscsi session that sends one command at a time and never reconnects."""

import secrets
import select
import struct
import time
from ctypes import string_at
from dataclasses import dataclass

from harness import libiscsi
from harness.libiscsi import library
from harness.system import PATIENCE_SECONDS

HOST_IQN = "iqn.2026-12.test:host"
GOOD, CHECK_CONDITION, BUSY, RESERVATION_CONFLICT, TASK_SET_FULL = 0x00, 0x02, 0x08, 0x18, 0x28
UNIT_ATTENTION = 6
MOST_ATTENTIONS = 16

Sense = tuple[int, int, int]  # Key, ASC, ASCQ.


@dataclass(frozen=True)
class Reply:
    status: int
    sense: Sense
    data: bytes  # With CHECK CONDITION, the sense bytes.
    residual: int  # Bytes that were not moved; negative for an overflow.


class IscsiError(Exception):
    """A login failed, or a command did not succeed."""


class SessionError(IscsiError):
    """The login was refused, or the connection is gone."""


class ScsiError(IscsiError):
    """The target answered with a status other than GOOD."""

    def __init__(self, cdb: bytes, reply: Reply) -> None:
        super().__init__(cdb, reply)
        self.cdb, self.status, self.sense = cdb, reply.status, reply.sense

    def __str__(self) -> str:
        return f"CDB {self.cdb.hex(' ')}: status {self.status:02x}, sense {bytes(self.sense).hex('/')}"


class Session:
    """Logged in once made. For one thread at a time. `lun` and `block_size` may be changed at will.

    `chap` and `target_chap` are (name, secret). A login with an earlier session's `isid` (24 bits)
    comes from the same initiator port. libiscsi has no data digest.
    """

    def __init__(
        self,
        portal: str,
        target: str,
        lun: int = 0,
        *,
        initiator: str = HOST_IQN,
        isid: int | None = None,
        chap: tuple[str, str] | None = None,
        target_chap: tuple[str, str] | None = None,
        header_digest: bool = False,
        immediate_data: bool = True,
        initial_r2t: bool = False,
        block_size: int = 512,
        seconds: float = PATIENCE_SECONDS,
    ) -> None:
        self.lun, self.block_size, self.seconds = lun, block_size, seconds
        self.isid = secrets.randbits(24) if isid is None else isid
        self.attentions: list[Sense] = []  # Those that `execute` has absorbed.
        self._statuses: list[int] = []
        self._done = libiscsi.Callback(lambda _context, status, _data, _private: self._statuses.append(status))
        self._context = context = library.iscsi_create_context(initiator.encode())
        library.iscsi_set_noautoreconnect(context, 1)
        library.iscsi_set_targetname(context, target.encode())
        library.iscsi_set_session_type(context, libiscsi.SESSION_NORMAL)
        library.iscsi_set_isid_random(context, self.isid, 0)
        digest = libiscsi.HEADER_DIGEST_CRC32C if header_digest else libiscsi.HEADER_DIGEST_NONE
        library.iscsi_set_header_digest(context, digest)
        library.iscsi_set_immediate_data(context, immediate_data)
        library.iscsi_set_initial_r2t(context, initial_r2t)
        if chap:
            library.iscsi_set_initiator_username_pwd(context, *map(str.encode, chap))
        if target_chap:
            library.iscsi_set_target_username_pwd(context, *map(str.encode, target_chap))
        self._await(library.iscsi_connect_async(context, portal.encode(), self._done, None))
        self._await(library.iscsi_login_async(context, self._done, None))

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drops the connection without a logout."""
        if self._context:
            library.iscsi_destroy_context(self._context)
            self._context = None

    def logout(self) -> None:
        self._await(library.iscsi_logout_async(self._open_context(), self._done, None))
        self.close()

    def reset_lun(self) -> None:
        context, no_task = self._open_context(), 0xFFFFFFFF
        self._await(library.iscsi_task_mgmt_async(context, self.lun, libiscsi.LUN_RESET, no_task, 0, self._done, None))

    def command(self, cdb: bytes, data_out: bytes = b"", data_in: int = 0) -> Reply:
        """Sends a CDB once, expecting at most `data_in` bytes, and returns whatever the target said."""
        context = self._open_context()
        direction = libiscsi.TRANSFER_READ if data_in else libiscsi.TRANSFER_NONE
        if data_out:
            direction = libiscsi.TRANSFER_WRITE
        pointer = library.scsi_create_task(len(cdb), cdb, direction, len(data_out) or data_in)
        payload = libiscsi.Data(len(data_out), data_out) if data_out else None
        try:
            status = self._await(
                library.iscsi_scsi_command_async(context, self.lun, pointer, self._done, payload, None)
            )
            task = pointer.contents
            data = string_at(task.data_in, task.data_in_size) if task.data_in else b""
            return Reply(
                status,
                (task.sense_key, task.asc_ascq >> 8, task.asc_ascq & 0xFF),
                data[2:] if status == CHECK_CONDITION else data,  # iSCSI puts a length before the sense.
                -task.residual if task.residual_status == libiscsi.RESIDUAL_OVERFLOW else task.residual,
            )
        finally:
            library.scsi_free_scsi_task(pointer)

    def execute(self, cdb: bytes, data_out: bytes = b"", data_in: int = 0) -> bytes:
        """Sends a CDB that must succeed, again after each unit attention, and returns its data."""
        for _ in range(MOST_ATTENTIONS):
            reply = self.command(cdb, data_out, data_in)
            if reply.status == GOOD:
                return reply.data
            if reply.sense[0] != UNIT_ATTENTION:
                break
            self.attentions.append(reply.sense)
        raise ScsiError(cdb, reply)

    def test_unit_ready(self) -> None:
        self.execute(bytes(6))

    def block_count(self) -> int:
        capacity = self.execute(struct.pack(">BB8xI2x", 0x9E, 0x10, 32), data_in=32)
        return int.from_bytes(capacity[:8], "big") + 1

    def read(self, lba: int, blocks: int) -> bytes:
        return self.execute(struct.pack(">BxQI2x", 0x88, lba, blocks), data_in=blocks * self.block_size)

    def write(self, lba: int, data: bytes, fua: bool = False) -> None:
        self.execute(struct.pack(">BBQI2x", 0x8A, 0x08 if fua else 0, lba, len(data) // self.block_size), data)

    def flush(self) -> None:
        self.execute(struct.pack(">B9x", 0x35))

    def unmap(self, lba: int, blocks: int) -> None:
        ranges = struct.pack(">HH4xQI4x", 22, 16, lba, blocks)
        self.execute(struct.pack(">B6xHx", 0x42, len(ranges)), ranges)

    def _open_context(self) -> int:
        if not self._context:
            raise SessionError("the session is closed")
        return int(self._context)

    def _await(self, submitted: int) -> int:
        """Runs libiscsi until the request just submitted ends. Any failure closes the session."""
        deadline = time.monotonic() + self.seconds
        alive = submitted == 0
        while alive and not self._statuses:
            poller = select.poll()
            poller.register(library.iscsi_get_fd(self._context), library.iscsi_which_events(self._context))
            ready = poller.poll(max(0.0, deadline - time.monotonic()) * 1000)
            if not ready:
                self.close()
                raise TimeoutError(f"the target did not answer in {self.seconds:g} s")
            alive = library.iscsi_service(self._context, ready[0][1]) == 0
        if self._statuses and 0 <= self._statuses[0] <= libiscsi.LAST_SCSI_STATUS:
            return self._statuses.pop(0)
        reason = library.iscsi_get_error(self._context).decode(errors="replace")
        self.close()
        raise SessionError(reason or "the connection was lost")
