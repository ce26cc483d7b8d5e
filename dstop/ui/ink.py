"""Colours by meaning. An ink is a character that takes no room and colours the text after it.

Each subject has a hue of its own. Amber is time or memory lost to the kernel, and warnings; red is critical;
grey is what is not the job: other programs, earlier epochs, labels. `text.printable` keeps inks out of outside text.
"""

from typing import NamedTuple

FIRST_INK = 0xE000


class Shades(NamedTuple):
    """Rich style definitions for one ink."""

    dark: str
    light: str
    basic: str  # with 16 colours


SHADES: list[Shades] = []


def _ink(dark: int | None, light: int | None, basic: str, *, bold: bool = False) -> str:
    colours = ["" if dark is None else f"color({dark})", "" if light is None else f"color({light})", basic]
    SHADES.append(Shades(*(f"bold {colour}" if bold else colour for colour in colours)))
    return chr(FIRST_INK + len(SHADES) - 1)


class Hue(NamedTuple):
    title: str
    line: str
    fill: str


def _hue(dark: tuple[int, int], light: tuple[int, int], basic: str) -> Hue:
    return Hue(
        _ink(dark[0], light[0], basic, bold=True), _ink(dark[0], light[0], basic), _ink(dark[1], light[1], basic)
    )


PLAIN = _ink(None, None, "")
STRONG = _ink(None, None, "", bold=True)
MUTED = _ink(245, 242, "")
FRAME = _ink(239, 249, "bright_black")

GPU = _hue((114, 65), (28, 108), "green")
CPU = _hue((75, 25), (26, 110), "bright_blue")
MEMORY = _hue((177, 97), (91, 140), "magenta")
STEPS = _hue((80, 30), (30, 73), "cyan")
WARNING = _hue((214, 172), (166, 172), "yellow")
CRITICAL = _hue((203, 167), (160, 167), "red")
OTHER = _hue((250, 242), (240, 247), "bright_black")

# A mark goes with each severity, so that colour is never the only signal.
SEVERITIES = {"critical": (CRITICAL, "✖"), "warning": (WARNING, "▲"), "info": (OTHER, "•")}
