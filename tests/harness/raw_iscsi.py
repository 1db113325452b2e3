"""An iSCSI host that writes each PDU itself (RFC 7143, section 11), for what libiscsi cannot or will not send."""

import itertools
import socket
import struct
from dataclasses import dataclass

from harness.checksum import crc32c
from harness.iscsi import HOST_IQN
from harness.system import PATIENCE_SECONDS

NOP_OUT, COMMAND, TASK_REQUEST, LOGIN, TEXT, DATA_OUT, LOGOUT = range(7)
NOP_IN, RESPONSE, TASK_RESPONSE, LOGIN_RESPONSE, TEXT_RESPONSE, DATA_IN, LOGOUT_RESPONSE = range(0x20, 0x27)
R2T, REJECT = 0x31, 0x3F
IMMEDIATE, FINAL, READ, WRITE, HAS_STATUS = 0x40, 0x80, 0x40, 0x20, 0x01
NO_TAG = 0xFFFFFFFF
HEADER_BYTES = 48

_isids = itertools.count(1)


def digest(data: bytes) -> bytes:
    """CRC-32C, as it goes on the wire."""
    return crc32c(data).to_bytes(4, "little")


def text(**keys: object) -> bytes:
    return "".join(f"{key}={value}\0" for key, value in keys.items()).encode(errors="surrogateescape")


def _word(offset: int) -> property:
    return property(lambda pdu: int.from_bytes(pdu.header[offset : offset + 4], "big"))


@dataclass(frozen=True)
class Pdu:
    header: bytes
    data: bytes

    opcode = property(lambda pdu: pdu.header[0])
    flags = property(lambda pdu: pdu.header[1])
    response = property(lambda pdu: pdu.header[2])
    status = property(lambda pdu: pdu.header[3])
    login_status = property(lambda pdu: int.from_bytes(pdu.header[36:38], "big"))
    tag, transfer_tag, offset, length = _word(16), _word(20), _word(40), _word(44)
    expected_command_sn, max_command_sn = _word(28), _word(32)

    def pairs(self) -> list[list[str]]:
        return [entry.split("=", 1) for entry in self.data.decode().split("\0") if entry]


class RawHost:
    """Connected once made. It speaks to LUN 0, in blocks of 512 bytes."""

    def __init__(self, portal: str) -> None:
        address, _, port = portal.rpartition(":")
        self.socket = socket.create_connection((address.strip("[]"), int(port)), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.command_sn = 1
        self.agreed: dict[str, str] = {}

    def close(self) -> None:
        self.socket.close()

    def log_in(self, isid: int | None = None, **keys: object) -> Pdu:
        """Asks for the full feature phase at once, and returns the answer."""
        offer = text(**{"InitiatorName": HOST_IQN} | keys)
        reply = self.ask(self.encode(LOGIN | IMMEDIATE, 0x87, offer, lun=(isid or next(_isids)) << 16))
        self.agreed = dict(reply.pairs())
        return reply

    def encode(
        self, code: int, flags: int, data: bytes = b"", *, lun: int = 0, tag: int = 0, word: int = 0, tail: bytes = b""
    ) -> bytes:
        """A PDU with its digests and the next CmdSN. `word` is bytes 20 to 23, and `tail` starts at byte 32."""
        header = struct.pack(">BB2xIQIII4x16s", code, flags, len(data), lun, tag, word, self.command_sn, tail)
        self.command_sn += code != DATA_OUT and not code & IMMEDIATE
        return self._sealed("HeaderDigest", header) + self._sealed("DataDigest", data + bytes(-len(data) % 4))

    def read_command(self, tag: int, lba: int, size: int) -> bytes:
        return self.encode(COMMAND, FINAL | READ, tag=tag, word=size, tail=struct.pack(">BxQI", 0x88, lba, size // 512))

    def write_command(self, tag: int, lba: int, size: int, immediate: bytes = b"", final: bool = True) -> bytes:
        cdb = struct.pack(">BxQI", 0x8A, lba, size // 512)
        return self.encode(COMMAND, WRITE | FINAL * final, immediate, tag=tag, word=size, tail=cdb)

    def data_out(self, tag: int, transfer_tag: int, offset: int, data: bytes) -> bytes:
        """A whole sequence in one PDU."""
        return self.encode(DATA_OUT, FINAL, data, tag=tag, word=transfer_tag, tail=struct.pack(">8xI", offset))

    def ping(self, data: bytes = b"ping") -> Pdu:
        return self.ask(self.encode(NOP_OUT | IMMEDIATE, FINAL, data, word=NO_TAG))

    def send(self, pdus: bytes) -> None:
        self.socket.sendall(pdus)

    def ask(self, pdus: bytes) -> Pdu:
        self.send(pdus)
        return self.receive()

    def receive(self) -> Pdu:
        """The next PDU but for the target's pings, which a slow machine may provoke at any time."""
        while (pdu := self.receive_any()).opcode == NOP_IN and pdu.transfer_tag != NO_TAG:
            self.send(self.encode(NOP_OUT | IMMEDIATE, FINAL, tag=NO_TAG, word=pdu.transfer_tag))
        return pdu

    def receive_any(self) -> Pdu:
        """Checks the digests. Raises ConnectionError at the end of the stream."""
        header = self._take("HeaderDigest", HEADER_BYTES)
        size = int.from_bytes(header[5:8], "big")
        return Pdu(header, self._take("DataDigest", size + -size % 4)[:size])

    def last_words(self) -> list[Pdu]:
        """All that the target sends until it ends the connection."""
        pdus = []
        try:
            while True:
                pdus.append(self.receive_any())
        except ConnectionError:
            return pdus

    def _sealed(self, kind: str, part: bytes) -> bytes:
        return part + digest(part) if part and self.agreed.get(kind) == "CRC32C" else part

    def _take(self, kind: str, size: int) -> bytes:
        part = self._exactly(size)
        trailer = self._sealed(kind, part)[size:]
        assert self._exactly(len(trailer)) == trailer, f"the target's {kind} is wrong"
        return part

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionError("the target closed the connection")
            data += more
        return data
