from dstop.report.page import Page, Section, Table
from dstop.report.plain import render_plain


def test_a_table_that_is_wider_than_the_terminal_goes_on_below():
    table = Table(["epoch", "steps", "dev steps", "peak memory"], [["1", "50", "8", "2 GiB"]])
    lines = render_plain(Page("job", "", [Section("Epochs", [table])]), width=30).splitlines()
    assert [line.split() for line in lines[3:]] == [
        ["epoch", "steps", "dev", "steps"],
        ["1", "50", "8"],
        [],
        ["epoch", "peak", "memory"],
        ["1", "2", "GiB"],
    ]
