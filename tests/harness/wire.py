"""A TCP relay that can be cut, for the way from a node to its partner or to etcd."""

import contextlib
import socket
import threading

from harness.system import MIB, free_port


class Wire:
    """Once made, it passes each connection to `address` on to `port` on loopback."""

    def __init__(self, port: int) -> None:
        self._far_port = port
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.openings: list[bytes] = []  # The first bytes of each caller.
        self._lock = threading.Lock()
        self._ends: set[socket.socket] = set()
        self._cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self) -> None:
        """Ends every connection, and each new one. What was in the wire is lost."""
        with self._lock:
            self._cut = True
            _hang_up(*self._ends)
        self._flowing.set()

    def stall(self) -> None:
        """Passes nothing, not even a close, and says nothing. New connections open, and hang."""
        self._flowing.clear()

    def mend(self) -> None:
        """Ends a cut or a stall."""
        self._cut = False
        self._flowing.set()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        self._flowing.wait()
        with near, socket.socket() as far:
            with self._lock:
                if self._cut or far.connect_ex(("127.0.0.1", self._far_port)) != 0:
                    return
                self._ends |= {near, far}
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            with contextlib.suppress(OSError):
                self.openings.append(near.recv(MIB, socket.MSG_PEEK))
            self._pump(near, far)
            back.join()
            with self._lock:
                self._ends -= {near, far}

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(MIB):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        _hang_up(source, sink)


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
