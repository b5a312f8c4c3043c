"""A program that does one thing in a volume's folder, with no more rights than the volume's jobs have.

It imports only the standard library, so that it starts quickly and runs in an empty container.

A job may change the folder at any moment. So no path is ever resolved as a whole: each name is opened below its
parent's descriptor without following a link, and a file is opened for reading only once it is known to be a plain one.
"""

import errno
import heapq
import json
import os
import socket
import stat
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

FRAME_HEAD = struct.Struct(">BI")
OUTPUT, CONTROL = 1, 3
BLOCK_BYTES = 2**18
FLUSH_BYTES = 2**28  # One flush at the end of a large upload would outlast the server's patience.
PULSE_S = 5
DRAFT_PREFIX = b".gpuyard-upload-"
_LOOK = os.O_PATH | os.O_NOFOLLOW  # opens no device, and waits for no FIFO
_CODES = {
    errno.ENOENT: "not_found",
    errno.EEXIST: "exists",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EROFS: "denied",
    errno.ENOSPC: "full",
    errno.EDQUOT: "full",
    errno.ENOTDIR: "invalid",
    errno.EISDIR: "invalid",
    errno.ENAMETOOLONG: "invalid",
    errno.EFBIG: "invalid",
}


class Refused(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Line:
    """The connection to the server."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._spoke_at = time.monotonic()

    def send(self, channel: int, data: bytes) -> None:
        self._connection.sendall(FRAME_HEAD.pack(channel, len(data)) + data)
        self._spoke_at = time.monotonic()

    def reply(self, **fields: Any) -> None:
        self.send(CONTROL, json.dumps(fields).encode())

    def pulse(self) -> None:
        if time.monotonic() - self._spoke_at > PULSE_S:
            self.reply()

    def receive(self) -> bytes:
        return self._exactly(FRAME_HEAD.unpack(self._exactly(FRAME_HEAD.size))[1])

    def _exactly(self, size: int) -> bytes:
        data = self._connection.recv(size, socket.MSG_WAITALL) if size else b""
        if len(data) < size:
            raise ConnectionResetError
        return data


class Clerk:
    def __init__(self, top: int, orders: dict[str, Any], line: Line) -> None:
        self._top = top
        self._orders = orders
        self._line = line
        self._names: list[bytes] = orders["path"].encode().split(b"/") if orders["path"] else []
        self._shown = repr(orders["path"][-300:] or "/")

    def work(self) -> None:
        actions = {
            "list": self._list,
            "read": self._read,
            "write": self._write,
            "make_folder": self._make_folder,
            "delete": self._delete,
        }
        try:
            if {b"", b".", b".."} & set(self._names) or not (self._names or self._orders["action"] == "list"):
                raise Refused("invalid", f"{self._shown} does not name something inside the folder.")
            self._line.reply(done=True, **actions[self._orders["action"]]())
        except Refused as refusal:
            self._line.reply(code=refusal.code, error=str(refusal))
        except ConnectionError:
            raise
        except OSError as error:
            code = _CODES.get(error.errno or 0, "unavailable")
            self._line.reply(code=code, error=f"{self._shown}: {error.strerror}.")

    def _list(self) -> dict[str, Any]:
        folder = _reopen(self._walk(self._names), os.O_DIRECTORY)
        prefix, after, count = self._orders["prefix"].encode(), bytes.fromhex(self._orders["after"]), 0

        def keys() -> Iterator[bytes]:
            nonlocal count
            for entry in os.scandir(folder):
                self._line.pulse()
                if (name := os.fsencode(entry.name)).startswith(prefix):
                    count += 1
                    if (key := (b"0" if entry.is_dir(follow_symlinks=False) else b"1") + name) > after:
                        yield key

        # Only a page is ever in memory, however large the folder.
        first = heapq.nsmallest(self._orders["limit"] + 1, keys())
        page, entries = first[: self._orders["limit"]], []
        for key in page:
            with suppress(FileNotFoundError):
                entries.append(_entry(key[1:], os.lstat(key[1:], dir_fd=folder)))
        return {"entries": entries, "count": count, "next": page[-1].hex() if len(first) > len(page) else ""}

    def _read(self) -> dict[str, Any]:
        found = os.open(self._names[-1], _LOOK, dir_fd=self._walk(self._names[:-1]))
        status = os.fstat(found)
        if not stat.S_ISREG(status.st_mode):
            raise Refused("invalid", f"{self._shown} is {_in_words(status)}. Only plain files can be downloaded.")
        if status.st_nlink > 1 and status.st_uid != os.geteuid() and not self._orders["public"]:
            raise Refused("denied", f"{self._shown} is a hard link to a file that is not the project's.")
        file, at = _reopen(found), self._orders["offset"]
        self._line.reply(opened=True, entry=_entry(self._names[-1], status))
        while at < status.st_size:
            if not (block := os.pread(file, min(BLOCK_BYTES, status.st_size - at), at)):
                raise Refused("invalid", f"{self._shown} was cut short while it was read.")
            self._line.send(OUTPUT, block)
            at += len(block)
        return {}

    def _write(self) -> dict[str, Any]:
        name, freed = self._names[-1], 0
        with suppress(FileNotFoundError):
            freed = self._room_freed_by_replacing(self._walk(self._names[:-1]), name)
        self._line.reply(opened=True, size=freed)
        block = self._line.receive()  # Until this comes the server may yet refuse, so nothing is made.
        folder = self._walk(self._names[:-1], making=True)
        # The rename replaces a link, hard or soft, and never writes through it.
        draft = DRAFT_PREFIX + os.urandom(8).hex().encode()
        mode = 0o777 if self._orders["executable"] else 0o666
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
                while block:
                    if (file.tell() + len(block)) // FLUSH_BYTES > file.tell() // FLUSH_BYTES:
                        os.fsync(file.fileno())
                    file.write(block)
                    block = self._line.receive()
                if file.tell() != self._orders["size"]:
                    raise Refused("invalid", f"{self._shown} did not arrive whole, and was not saved.")
                file.flush()
                os.fsync(file.fileno())
                status = os.fstat(file.fileno())
            freed = self._room_freed_by_replacing(folder, name)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise
        return {"entry": _entry(name, status), "size": freed}

    def _room_freed_by_replacing(self, folder: int, name: bytes) -> int:
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return 0
        if stat.S_ISDIR(status.st_mode):
            raise Refused("invalid", f"{self._shown} is a folder. Give the file another name.")
        if not self._orders["replace"]:
            raise Refused("exists", f"{self._shown} already exists.")
        return _freed_with(status)

    def _make_folder(self) -> dict[str, Any]:
        return {"entry": _entry(self._names[-1], os.fstat(self._walk(self._names, making=True)))}

    def _delete(self) -> dict[str, Any]:
        folder, name = self._walk(self._names[:-1]), self._names[-1]
        status = os.lstat(name, dir_fd=folder)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and not self._orders["recursive"]:
            inside = _reopen(os.open(name, _LOOK | os.O_DIRECTORY, dir_fd=folder), os.O_DIRECTORY)
            if any(os.scandir(inside)):
                raise Refused("invalid", f"The folder {self._shown} is not empty. Ask to delete all that is in it.")
        self._line.reply(opened=True)
        count, size = self._empty(folder, name) if is_folder and self._orders["recursive"] else (0, 0)
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
        return {"count": count + 1, "size": size + _freed_with(status)}

    def _empty(self, parent: int, name: bytes) -> tuple[int, int]:
        """Holds one folder open at a time, so that no depth is too great."""
        count = size = 0
        here = _open_to_empty(parent, name)
        above: list[tuple[os.stat_result, bytes, list[bytes]]] = []
        waiting: list[bytes] | None = None
        while True:
            if waiting is None:
                waiting = []
                with os.scandir(here) as entries:
                    for entry in entries:
                        with suppress(ConnectionError):  # What has begun is finished, whoever still listens.
                            self._line.pulse()
                        with suppress(FileNotFoundError):
                            status = entry.stat(follow_symlinks=False)
                            if stat.S_ISDIR(status.st_mode):
                                waiting.append(os.fsencode(entry.name))
                            else:
                                os.unlink(entry.name, dir_fd=here)
                            count, size = count + 1, size + _freed_with(status)
            if waiting:
                name = waiting.pop()
                above.append((os.fstat(here), name, waiting))
                following, waiting = _open_to_empty(here, name), None
            elif above:
                expected, name, waiting = above.pop()
                following = os.open("..", os.O_RDONLY | os.O_DIRECTORY, dir_fd=here)
                if not os.path.samestat(expected, os.fstat(following)):
                    raise Refused("invalid", f"A folder in {self._shown} was moved while it was deleted. Try again.")
                os.rmdir(name, dir_fd=following)
            else:
                return count, size
            os.close(here)
            here = following

    def _walk(self, names: list[bytes], *, making: bool = False) -> int:
        here = self._top
        for depth, name in enumerate(names, 1):
            if making:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=here)
            following = os.open(name, _LOOK, dir_fd=here)
            if not stat.S_ISDIR((status := os.fstat(following)).st_mode):
                passed = b"/".join(names[:depth]).decode()[-300:]
                raise Refused("invalid", f"{passed!r} is {_in_words(status)}, and not a folder.")
            if here != self._top:
                os.close(here)
            here = following
        return here


def _reopen(found: int, flags: int = 0) -> int:
    """The very file that was looked at, whatever has its name now."""
    return os.open(f"/proc/self/fd/{found}", os.O_RDONLY | flags)


def _open_to_empty(parent: int, name: bytes) -> int:
    found = os.open(name, _LOOK | os.O_DIRECTORY, dir_fd=parent)
    try:
        if os.fstat(found).st_mode & 0o700 != 0o700:  # Jobs leave read-only folders.
            os.chmod(f"/proc/self/fd/{found}", 0o700)
        return _reopen(found, os.O_DIRECTORY)
    finally:
        os.close(found)


def _freed_with(status: os.stat_result) -> int:
    return status.st_blocks * 512 if status.st_nlink == 1 or stat.S_ISDIR(status.st_mode) else 0


def _kind(status: os.stat_result) -> str:
    kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
    return kinds.get(stat.S_IFMT(status.st_mode), "other")


def _in_words(status: os.stat_result) -> str:
    words = {"link": "a link, which is never followed", "other": "a pipe, a socket or a device"}
    return words.get(_kind(status), f"a {_kind(status)}")


def _entry(name: bytes, status: os.stat_result) -> dict[str, Any]:
    is_file = stat.S_ISREG(status.st_mode)
    return {
        "name": name.decode(errors="backslashreplace"),
        "kind": _kind(status),
        "size": status.st_size if is_file else None,
        "modified": min(max(status.st_mtime, 0), 10**11),
        "executable": is_file and bool(status.st_mode & stat.S_IXUSR),
    }


def main(folder: str, desk_path: str = "") -> None:
    """The agent hands over the orders and the connection on a socket: standard input, or the one at `desk_path`."""
    desk = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) if desk_path else socket.socket(fileno=0)
    if desk_path:
        desk.connect(desk_path)
    message, (descriptor,), *_ = socket.recv_fds(desk, 2**17, 1)
    orders, top = json.loads(message), os.open(folder, os.O_PATH | os.O_DIRECTORY)
    os.umask(0o022)
    if (uid := orders["uid"]) is not None:
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    with suppress(ConnectionError):
        Clerk(top, orders, Line(socket.socket(fileno=descriptor))).work()


if __name__ == "__main__":
    main(*sys.argv[1:])
