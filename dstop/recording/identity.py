"""The names that tell whose run it is, and what stands in for them."""

import contextlib
import os
import pwd
import re
import zlib

USER = "USER"
HOME = "~"

# These names identify nobody, and replacing them as words would spoil the lines that findings rest on.
_COMMON_NAME = re.compile(
    "admin|app|cpu|cuda|data|debian|deepspeech|dev|docker|gpu|home|host|jax|linux|localhost|main|master|model|node"
    "|nobody|nvidia|python|pytorch|root|run|server|slurm|tensorflow|test|torch|train|trainer|ubuntu|user|worker|[0-9]+"
)
_HOME_OF_ANYONE = re.compile(r"/(?:home\d?|Users)/(?P<name>[\w.@-]+)")


class Identity:
    def __init__(self) -> None:
        self._homes: set[str] = set()
        self._stand_ins: dict[str, str] = {}
        self._patterns: list[tuple[re.Pattern[str], str]] | None = None
        self.add_host(os.uname().nodename)
        self._add_account(os.getuid())
        self._add_home(os.environ.get("HOME", ""))
        for variable in ("USER", "LOGNAME", "SUDO_USER"):
            self._add_name(os.environ.get(variable, ""), USER)

    def add_host(self, name: str) -> str:
        """Give the host's pseudonym, which is the same in all its recordings."""
        short_name = name.partition(".")[0]
        # With the machine's id mixed in, the name cannot be found by trying likely ones.
        pseudonym = f"host-{zlib.crc32(_machine_id() + os.fsencode(short_name)) >> 8:06x}"
        self._add_name(name, pseudonym)
        self._add_name(short_name, pseudonym)
        return pseudonym

    def add_owner_of(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            self._add_account(os.stat(f"/proc/{pid}").st_uid)

    def add_homes_in(self, text: str) -> None:
        for match in _HOME_OF_ANYONE.finditer(text):
            self._add_name(match["name"], USER)

    def replace(self, text: str) -> str:
        if self._patterns is None:
            self._patterns = self._compile()
        for pattern, stand_in in self._patterns:
            text = pattern.sub(stand_in, text)
        return text

    def _add_account(self, uid: int) -> None:
        with contextlib.suppress(KeyError):  # in a container, the account may have no entry
            account = pwd.getpwuid(uid)
            self._add_name(account.pw_name, USER)
            self._add_home(account.pw_dir)

    def _add_home(self, folder: str) -> None:
        if folder.startswith("/") and folder.rstrip("/") not in ("", "/tmp", "/dev", "/usr", "/home"):
            self._homes |= {folder.rstrip("/"), os.path.realpath(folder)}
            self._patterns = None

    def _add_name(self, name: str, stand_in: str) -> None:
        if name and name not in self._stand_ins:
            self._stand_ins[name] = stand_in
            self._patterns = None

    def _compile(self) -> list[tuple[re.Pattern[str], str]]:
        homes = [rf"(?<![\w~]){re.escape(home)}(?![\w-])" for home in sorted(self._homes, key=len, reverse=True)]
        patterns = [(re.compile("|".join(homes)), HOME)] if homes else []
        patterns.append((_HOME_OF_ANYONE, f"/home/{USER}"))
        for name in sorted(self._stand_ins, key=len, reverse=True):
            stand_in = self._stand_ins[name]
            patterns.append((re.compile(_pattern_for(name, is_host=stand_in != USER)), stand_in))
        return patterns


def _pattern_for(name: str, is_host: bool) -> str:
    word = re.escape(name)
    if len(name) == 1 or _COMMON_NAME.fullmatch(name):
        labels = ("@", "host=", "host ", "host: ", "hostname: ") if is_host else ("user=", "user ", "user: ")
        return "|".join([*(rf"(?<={label}){word}\b" for label in labels), rf"\b{word}(?=@)"])
    if len(name) == 2:  # "vm" is also in "total-vm" and "vm.swappiness"
        return rf"(?<![\w.-]){word}(?![\w-]|\.\w)"
    whole = rf"(?<![A-Za-z0-9]){word}(?![A-Za-z])" if name[-1].isalpha() else rf"(?<![A-Za-z0-9]){word}(?!\d)"
    # A host keeps to its case, so that one named "titan" leaves the name of its TITAN RTX alone.
    return rf"{whole}(?:(?:\.[a-z][a-z0-9-]*){{2,}})?" if is_host else f"(?i){whole}"


def _machine_id() -> bytes:
    for path in ("/etc/machine-id", "/proc/sys/kernel/random/boot_id"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if content := file.read(64):
                return content
    return b""
