"""A running tools/guest that takes commands, so that one boot serves many checks."""

import os
import pickle
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from harness import guest_agent
from harness.iscsi import HOST_IQN
from harness.node import Node
from harness.system import BIN, DIE_WITH_PARENT, ROOT, output_of

ADDRESS = "192.0.2.1"
COMMAND_SECONDS = 300.0
ANSWER_SECONDS = 600.0
LIFE_SECONDS = 3600
# One warning is let pass: mq-deadline's, that its debugging counters disagree when a disk is removed. The queue is
# empty by then, so no command is owed a status.
KERNEL_FAULT = re.compile(
    r"\] (BUG:|Oops|WARNING:(?!.* dd_exit_sched\+)|kernel BUG|general protection fault|Kernel panic)"
)

T = TypeVar("T")


class GuestError(Exception):
    """The guest stopped answering, or its kernel reported a fault."""


class Remote:
    """Stands for an object in the guest. Arguments, results and attributes travel by value."""

    def __init__(self, guest: "Guest", kind: type, handle: int) -> None:
        vars(self).update(_guest=guest, _kind=kind, _handle=handle)

    def __getattr__(self, name: str) -> Any:
        def use(*arguments: Any, **options: Any) -> Any:
            return self._guest.call(guest_agent.use, self._handle, name, *arguments, **options)

        return use if callable(getattr(self._kind, name, None)) else use()

    def __setattr__(self, name: str, value: Any) -> None:
        self._guest.call(guest_agent.assign, self._handle, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """As an argument, it arrives as the object that it stands for."""
        return guest_agent.find, (self._handle,)

    def __enter__(self) -> "Remote":
        self.__getattr__("__enter__")()
        return self

    def __exit__(self, *_: object) -> None:
        self.__getattr__("__exit__")(None, None, None)


class Guest:
    """Booted once made, with the initiators loaded. `job` is the guest's /job. For one thread at a time."""

    def __init__(self) -> None:
        self.job = Path(tempfile.mkdtemp(prefix="svcnode-guest-"))
        self.alive = True
        self._kernel_log_checked = 0
        (self.job / "agent.sh").write_text(
            f"start_host\nPYTHONPATH={shlex.quote(str(ROOT / 'tests'))} "
            "python3 -B -c 'from harness.guest_agent import serve; serve()'\n"
        )
        with socket.socket(socket.AF_UNIX) as listener, (self.job / "console.log").open("wb") as console:
            channel = str(self.job / "channel")
            listener.bind(channel)
            listener.listen()
            self._process = subprocess.Popen(
                [*DIE_WITH_PARENT, ROOT / "tools/guest", self.job, "agent.sh"],
                env=os.environ | {"GUEST_CHANNEL": channel, "GUEST_SECONDS": str(LIFE_SECONDS), "SVC_BIN": str(BIN)},
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
            self._channel = self._accept(listener)
        self._channel.settimeout(ANSWER_SECONDS)
        self._replies = self._channel.makefile("rb")
        self.sh("true")

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.alive = False
        self._process.terminate()
        self._process.wait()
        self._replies.close()
        self._channel.close()
        shutil.rmtree(self.job)

    def call(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        """Calls, in the guest, a function of the standard library or of `harness`."""
        request = pickle.dumps((function, arguments, options))
        if not self.alive:
            raise GuestError("the guest was lost earlier")
        self.alive = False  # Unless the reply comes, later replies would be out of step.
        try:
            self._channel.sendall(request)
            result, error = pickle.load(self._replies)
        except (OSError, EOFError) as cause:
            raise self._error("stopped answering") from cause
        self.alive = True
        if error:
            raise error
        return cast(T, result)

    def create(self, kind: type[T], /, *arguments: Any, **options: Any) -> T:
        """Makes an object in the guest, and returns its stand-in."""
        return cast(T, Remote(self, kind, self.call(guest_agent.create, kind, *arguments, **options)))

    def node(self, **options: Any) -> Node:
        """A stopped `Node` in the guest, by default with a port for each transport. Its files are in RAM."""
        return self.create(Node, **{"address": ADDRESS, "transports": ("srp", "iser", "iscsi"), **options})

    def try_sh(self, script: str, seconds: float = COMMAND_SECONDS) -> "subprocess.CompletedProcess[str]":
        """Runs bash with -e, pipefail and tools/in-guest/functions.sh. Redirect what is left running."""
        return self.call(guest_agent.shell, script, seconds)

    def sh(self, script: str, seconds: float = COMMAND_SECONDS) -> str:
        """The output, stripped, of a script that must succeed."""
        return output_of(self.try_sh(script, seconds)).strip()

    def host_options(self) -> str:
        """What mkhost needs to know the guest on every transport."""
        return f"-iscsiname {HOST_IQN} -srpid {self.sh('srp_initiator_id')}"

    def disk(self, driver: str, lun: int = 0) -> str:
        """Waits for the /dev/sdX of ib_srp, iscsi_iser or iscsi_tcp."""
        return self.sh(f"within 120 disks_of {driver} {lun}").split()[0]

    def srp_login(self, node: Node, options: str = "") -> None:
        """To the node's first SRP port, with more add_target `options`."""
        row = node.json("lsnode")[0]
        self.sh(f"srp_login {node.portal('srp')} {row['srp_id_ext']} {row['srp_ioc_guid']} {options}")

    def wait_for_load(self) -> None:
        """Until a load adds a line to /run/rounds. Fails, with /run/load.log, if it has left a /run/status."""
        self.sh("""
            before=$(</run/rounds)
            moved() { [[ -e /run/status || $(</run/rounds) != "$before" ]]; }
            within 280 moved
            test ! -e /run/status || { cat /run/load.log; false; }""")

    def kernel_log(self) -> str:
        return (self.job / "kernel.1.log").read_text(errors="replace")

    def check_kernel(self) -> None:
        """Raises if the kernel has reported a fault since the last check."""
        log = self.kernel_log()
        fault = KERNEL_FAULT.search(log, self._kernel_log_checked)
        self._kernel_log_checked = len(log)
        if fault:
            raise GuestError(f"the guest's kernel reported a fault:\n{log[fault.start() :][:6000]}")

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(0.2)
        while self._process.poll() is None:
            try:
                return listener.accept()[0]
            except TimeoutError:
                continue
        raise self._error("did not start")

    def _error(self, what: str) -> GuestError:
        logs = (f"{path.name}:\n{path.read_text(errors='replace')[-4000:]}" for path in self.job.glob("*.log"))
        return GuestError("\n".join([f"the guest {what}", *logs]))
