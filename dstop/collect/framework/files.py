"""The file system as a process sees it, which may be a container's."""

import os
import stat
from fnmatch import fnmatchcase
from typing import BinaryIO

from dstop import procfs

MOST_LINKS = 40  # the kernel's own limit
LONGEST_TEXT = 64 * 1024


class Files:
    """Takes the process's own absolute paths. What cannot be read counts as absent."""

    def __init__(self, root: str) -> None:
        self._root = root

    def resolve(self, path: str) -> str | None:
        """Follow links by hand: the kernel would take an absolute one out of the container and into our root."""
        resolved, remaining, links = "", path.split("/"), 0
        while remaining:
            part = remaining.pop(0)
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif part not in ("", "."):
                candidate = f"{resolved}/{part}"
                try:
                    if not stat.S_ISLNK(os.lstat(self._root + candidate).st_mode):
                        resolved = candidate
                        continue
                    target = os.readlink(self._root + candidate)
                except (OSError, ValueError):
                    return None
                links += 1
                if links > MOST_LINKS:
                    return None
                resolved = "" if target.startswith("/") else resolved
                remaining[:0] = target.split("/")
        return resolved or "/"

    def exists(self, path: str) -> bool:
        return self.resolve(path) is not None

    def names(self, folder: str) -> list[str]:
        resolved = self.resolve(folder)
        try:
            return sorted(os.listdir(self._root + resolved)) if resolved else []
        except OSError:
            return []

    def glob(self, folder: str, pattern: str) -> list[str]:
        """The paths below `folder` that match, such as "cuda*/lib64"."""
        paths = [folder]
        for part in pattern.split("/"):
            paths = [f"{path}/{name}" for path in paths for name in self.names(path) if fnmatchcase(name, part)]
        return paths

    def open(self, path: str) -> BinaryIO:
        resolved = self.resolve(path)
        if resolved is None:
            raise FileNotFoundError(path)
        return procfs.open_regular(self._root + resolved)

    def read(self, path: str, limit: int) -> bytes:
        try:
            with self.open(path) as file:
                return file.read(limit)
        except OSError:
            return b""

    def text(self, path: str) -> str:
        return self.read(path, LONGEST_TEXT).decode(errors="replace")
