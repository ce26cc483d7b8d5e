import pytest
from hypothesis import given
from hypothesis import strategies as st

from dstop import text


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (text.size(77 << 20), "77 MiB"),
        (text.size(1010 << 20), "1.0 GiB"),
        (text.size_of(25 << 30, 31.4 * 2**30), "25.0 of 31.4 GiB"),
        (text.size_of(351 << 20, 32 << 30), "351 MiB of 32.0 GiB"),
        (text.clock(295), "4:55"),
        (text.clock(4599), "1:16:39"),
        (text.duration(42), "42 s"),
        (text.duration(3599), "1h 0m"),
        (text.duration(187200), "2d 4h"),
        (text.rate(0.084), "0.084"),
        (text.rate(23.71), "23.7"),
        (text.loss(54.739649), "54.74"),
        (text.loss(float("nan")), "nan"),
        (text.percent(None), "–"),
        (text.signal_name(9), "SIGKILL"),
        (text.signal_name(35), "SIG35"),
        (text.to_ascii("✖ 6.1× slower · 語"), "X 6.1x slower - ?"),
        (text.printable("a\x1b[31m) (b\x1b]0;title\x07\n\x9b\u202e"), "a) (b ??"),
    ],
)
def test_wording(shown, expected):
    assert shown == expected


@given(st.text(st.characters() | st.sampled_from("\x1b[]0;m\x07\\\udc80")))
def test_nothing_that_a_terminal_acts_on_gets_through(outside):
    assert text.printable(outside).isprintable()
