"""One real etcd on loopback, with its data on tmpfs."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness.system import DIE_WITH_PARENT, free_port, output_of, run, wait_until


class Etcd:
    """Made stopped. With `tls`, it asks for a client certificate from an authority of its own.

    Its timeouts are counted in ticks. The emulated guest needs longer ones.
    """

    def __init__(self, *, tls: bool = False, tick_ms: int = 10) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="svcnode-etcd-", dir="/dev/shm"))
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.tls = tls
        self._tick_ms = tick_ms
        self._peer_url = f"http://127.0.0.1:{free_port()}"
        self._data = self.directory / "data"
        self._log_file = self.directory / "etcd.log"
        self._process: subprocess.Popen[bytes] | None = None
        if tls:
            self._make_certificate("ca")
            self._make_certificate("server")
            self._make_certificate("client")

    def __enter__(self) -> "Etcd":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def settings(self) -> dict[str, Any]:
        """The keys of a node's [cluster] that lead here."""
        files = {"etcd_ca": "ca.pem", "etcd_cert": "client.pem", "etcd_key": "client.key"} if self.tls else {}
        return {"etcd": [self.url]} | {key: str(self.directory / name) for key, name in files.items()}

    def start(self) -> "Etcd":
        """Returns once it answers."""
        assert not self._process, "etcd is running"
        command = ["etcd", *self._member_options()]
        command += [f"--heartbeat-interval={self._tick_ms}", f"--election-timeout={10 * self._tick_ms}"]
        command += [f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"]
        command += [f"--listen-peer-urls={self._peer_url}"]
        if self.tls:
            command += [
                "--client-cert-auth",
                "--trusted-ca-file=ca.pem",
                "--cert-file=server.pem",
                "--key-file=server.key",
            ]
        with self._log_file.open("ab") as log:
            process = subprocess.Popen([*DIE_WITH_PARENT, *command], cwd=self.directory, stdout=log, stderr=log)
        self._process = process

        def answers() -> bool:
            assert process.poll() is None, f"etcd has ended:\n{self._log_file.read_text()}"
            timeouts = [f"--{step}-timeout={20 * self._tick_ms}ms" for step in ("dial", "command")]
            return run([*self._etcdctl(), *timeouts, "get", "/"]).returncode == 0

        wait_until(answers, "etcd to answer")
        return self

    def stop(self) -> None:
        """Kills it. Its data stays."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def freeze(self) -> None:
        """Connections stay open, and nothing is answered."""
        assert self._process, "etcd is not running"
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        assert self._process, "etcd is not running"
        self._process.send_signal(signal.SIGCONT)

    def ctl(self, *words: object) -> str:
        return output_of(run([*self._etcdctl(), *words]))

    def wipe(self) -> None:
        """Stops it, and loses its data."""
        self.stop()
        shutil.rmtree(self._data, ignore_errors=True)

    def back_up(self) -> Path:
        backup = self.directory / "backup.db"
        self.ctl("snapshot", "save", backup)
        return backup

    def restore(self, backup: Path) -> None:
        """Leaves it stopped."""
        self.wipe()
        self.ctl("snapshot", "restore", backup, *self._member_options())

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _member_options(self) -> list[str]:
        return [
            f"--data-dir={self._data}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
        ]

    def _etcdctl(self) -> list[str]:
        files = {"cacert": "ca.pem", "cert": "client.pem", "key": "client.key"} if self.tls else {}
        return [
            "etcdctl",
            f"--endpoints={self.url}",
            *(f"--{key}={self.directory / name}" for key, name in files.items()),
        ]

    def _make_certificate(self, name: str) -> None:
        stem, authority = self.directory / name, self.directory / "ca"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{stem}.key", "-out", f"{stem}.pem"]
        if name != "ca":
            command += [
                "-CA",
                f"{authority}.pem",
                "-CAkey",
                f"{authority}.key",
                "-addext",
                "subjectAltName=IP:127.0.0.1",
            ]
        output_of(run(command))
