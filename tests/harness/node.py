"""A real svcnode process on scratch files."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.iscsi import HOST_IQN, Session
from harness.system import (
    BIN,
    DIE_WITH_PARENT,
    MIB,
    PATIENCE_SECONDS,
    CommandError,
    free_port,
    output_of,
    run,
    wait_until,
)

BUG_REPORT = re.compile(r"internal error at |terminate called|(ERROR|WARNING): \w+Sanitizer|: runtime error: ")


class NodeError(Exception):
    """The node panicked, died or would not stop."""


def to_toml(config: dict[str, Any]) -> str:
    """JSON's strings, numbers, booleans and arrays are TOML's too."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in config.items() if not isinstance(value, dict)]
    lines += [f"\n[{key}]\n{to_toml(value)}" for key, value in config.items() if isinstance(value, dict)]
    return "\n".join(lines) + "\n"


class Node:
    """Made stopped. `config` may be changed before any `start`; `close` raises if the node misbehaved.

    Each entry of `transports` ("iscsi", "iser", "srp") gets a free port on `address`. `paths` are back-end
    paths beside the `mdisks` files. `wrapper` is a command that execs the node, such as prlimit.
    `rest` is "ADDRESS:PORT" for HTTPS, or an address that is to get a free port.
    """

    def __init__(
        self,
        *,
        name: str = "node1",
        mdisks: int = 2,
        mdisk_mib: int = 256,
        cache_mib: int = 64,
        ups: bool = False,
        address: str = "127.0.0.1",
        transports: Sequence[str] = ("iscsi",),
        paths: Sequence[str] = (),
        wrapper: Sequence[str] = (),
        scratch: Path | None = None,
        rest: str = "",
    ) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="svcnode-", dir=scratch))
        self.memory_dir = Path(tempfile.mkdtemp(prefix="svcnode-", dir="/dev/shm"))
        self.state_dir = self.directory / "state"
        self.socket = self.state_dir / "control.sock"
        self.config_file = self.directory / "node.toml"
        self.wrapper = list(wrapper)
        self.program = BIN / "svcnode"
        self.mdisk_files: list[Path] = []
        self._log_file = self.directory / "node.log"
        self._log_file.touch()
        self._process: subprocess.Popen[bytes] | None = None
        for _ in range(mdisks):
            self.add_mdisk_file(mdisk_mib)
        listen: dict[str, list[str]] = {}
        for transport in transports:
            listen.setdefault(transport, []).append(f"{address}:{free_port()}")
        self.config: dict[str, Any] = {
            "name": name,
            "state_dir": str(self.state_dir),
            "cache": {"size": f"{cache_mib}MiB", "ups": ups, "memory_dir": str(self.memory_dir)},
            "listen": listen,
            "backend": {"paths": [str(self.directory / "*.img"), *paths]},
        }
        if rest:
            self.config["listen"]["rest"] = rest if ":" in rest else f"{rest}:{free_port()}"
        if cores := os.environ.get("SVC_CORES"):
            self.config["cores"] = [int(core) for core in cores.split(",")]

    def __enter__(self) -> "Node":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return str(self.config["name"])

    def add_mdisk_file(self, mib: int) -> Path:
        """A sparse file that the next start or `detectmdisk` finds."""
        path = self.directory / f"disk{len(self.mdisk_files):02}.img"
        path.touch()
        os.truncate(path, mib * MIB)
        self.mdisk_files.append(path)
        return path

    def portal(self, transport: str = "iscsi", index: int = 0) -> str:
        """ADDRESS:PORT"""
        return str(self.config["listen"][transport][index])

    def log(self) -> str:
        """All that the node has printed, over all its starts."""
        return self._log_file.read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> str:
        return wait_until(lambda: re.search(pattern, self.log()), f"{pattern!r} in the log")[0]

    # The process.

    @property
    def running(self) -> bool:
        """Started, and not yet seen to end."""
        return self._process is not None

    @property
    def pid(self) -> int:
        assert self._process, "the node is not running"
        return self._process.pid

    def shard_cores(self) -> list[set[int]]:
        """The cores that each shard may run on."""
        threads: dict[str, int] = {}
        # A shard's helpers inherit its name, and are younger.
        for task in sorted(int(name) for name in os.listdir(f"/proc/{self.pid}/task")):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                threads.setdefault(Path(f"/proc/{self.pid}/task/{task}/comm").read_text(), task)
        return [os.sched_getaffinity(task) for name, task in sorted(threads.items()) if name.startswith("shard")]

    def spawn(self) -> None:
        """Starts the process without waiting for it to serve."""
        assert not self._process, "the node is already running"
        self.config_file.write_text(to_toml(self.config))
        command = [*DIE_WITH_PARENT, *self.wrapper, str(self.program), "--config", str(self.config_file)]
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def start(self) -> None:
        """Returns once the node answers on its control socket."""
        self.spawn()
        wait_until(self._accepts_connections, "the control socket")
        self.svcctl("lsnode")

    def send(self, how: signal.Signals) -> None:
        os.kill(self.pid, how)

    def wait_for_exit(self) -> int:
        """The exit status, or minus the signal that ended the process."""
        assert self._process, "the node is not running"
        process, self._process = self._process, None
        try:
            return process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise self._error("did not exit") from None

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Stops the node, which must exit with 0."""
        self._end(how, 0)

    def kill(self) -> None:
        """kill -9"""
        self._end(signal.SIGKILL, -signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def lose_memory(self) -> None:
        """With `kill` before it, this is a power cut as far as the cache can tell."""
        assert not self._process, "the node is running"
        shutil.rmtree(self.memory_dir)
        self.memory_dir.mkdir()

    def close(self) -> None:
        """Stops the node if it runs, and removes its files."""
        try:
            if self._process:
                self.stop()
            if BUG_REPORT.search(self.log()):
                raise self._error("reported a bug")
        finally:
            shutil.rmtree(self.memory_dir)
            shutil.rmtree(self.directory)

    def require_alive(self) -> None:
        assert self._process, "the node is not running"
        if self._process.poll() is not None:
            raise self._error(f"exited by itself with {self.wait_for_exit()}")

    def _end(self, how: signal.Signals, expected: int) -> None:
        self.require_alive()
        self.send(how)
        if (status := self.wait_for_exit()) != expected:
            raise self._error(f"exited with {status} on {how.name}")

    def _accepts_connections(self) -> bool:
        self.require_alive()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def _error(self, what: str) -> NodeError:
        return NodeError(f"svcnode {what}; its log ends:\n{self.log()[-6000:]}")

    # Management. `command` is split as a shell would split it; `words` are passed as they are.

    def try_svcctl(self, command: str, *words: object) -> "subprocess.CompletedProcess[str]":
        return run([BIN / "svcctl", "--socket", self.socket, *shlex.split(command), *words])

    def svcctl(self, command: str, *words: object) -> str:
        """The output of a command that must succeed."""
        return output_of(self.try_svcctl(command, *words))

    def ask(self, command: str, *words: object) -> str:
        """As `svcctl`, without the start of a process, which takes longer than most commands."""
        request = "".join(f"{word}\0" for word in (*shlex.split(command), *words)).encode()
        try:
            with socket.socket(socket.AF_UNIX) as control, control.makefile("rb") as answers:
                control.connect(str(self.socket))
                control.settimeout(PATIENCE_SECONDS)
                control.sendall(struct.pack("<III", 1, 0, len(request)) + request)
                _, refused, length = struct.unpack("<III", answers.read(12))
                answer = answers.read(length).decode()
        except (OSError, struct.error) as error:
            raise CommandError(f"{command}: no answer: {error}") from error
        if refused:
            raise CommandError(f"{command}: {answer}")
        return answer

    def refusal(self, command: str, *words: object) -> str:
        """The reason given for a command that must be refused."""
        done = self.try_svcctl(command, *words)
        assert done.returncode == 1, f"{command} exited with {done.returncode}: {done.stdout}{done.stderr}"
        return done.stderr

    def json(self, command: str, *words: object) -> Any:
        name, _, rest = command.partition(" ")
        run_command = self.ask if name.startswith("ls") else self.svcctl
        return json.loads(run_command(f"{name} -json {rest}", *words))

    def vdisk(self, name: str = "vdisk0") -> dict[str, str]:
        """The detailed view, with sizes in bytes."""
        return dict(self.json("lsvdisk -bytes", name)[0])

    def wait_for_mdisks(self, count: int) -> None:
        """A scan gives up on a disk that is slow to answer, and only another scan adopts it."""

        def found() -> bool:
            self.svcctl("detectmdisk")
            return len(self.json("lsmdisk")) >= count

        wait_until(found, f"{count} mdisks")

    def provision(
        self, name: str = "vdisk0", mib: int = 64, options: str = "", host_options: str = f"-iscsiname {HOST_IQN}"
    ) -> int:
        """Makes a vdisk with mkvdisk's `options`, maps it to `host0` and returns its LUN.

        The first call also makes `pool0`, of all mdisks, and `host0`, with mkhost's `host_options`.
        """
        if not self.json("lsmdiskgrp"):
            mdisks = ":".join(mdisk["name"] for mdisk in self.json("lsmdisk"))
            self.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk", mdisks)
        if not self.json("lshost"):
            self.svcctl(f"mkhost -name host0 {host_options}")
        self.svcctl(f"mkvdisk -mdiskgrp pool0 -size {mib} -unit mb {options} -name", name)
        return self.map(name)

    def map(self, name: str) -> int:
        """Maps a vdisk to `host0` and returns its LUN."""
        self.svcctl("mkvdiskhostmap -host host0", name)
        return int(self.json("lsvdiskhostmap", name)[0]["SCSI_id"])

    # Hosts.

    def target_name(self) -> str:
        return next(str(row["iscsi_name"]) for row in self.json("lsnode") if row["name"] == self.name)

    def url(self, lun: int = 0) -> str:
        """For libiscsi's tools."""
        return f"iscsi://{self.portal()}/{self.target_name()}/{lun}"

    def login(self, lun: int = 0, **options: Any) -> Session:
        """A new iSCSI session, by default as `host0`; `options` are those of `Session`."""
        return Session(self.portal(), self.target_name(), lun, **options)
