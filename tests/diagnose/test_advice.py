import subprocess

import pytest

from dstop.diagnose.rules.advice import quoted


@pytest.mark.parametrize(("word", "meant"), [("~/my logs/$x", "/home/a/my logs/$x"), ("a;b ~", "a;b ~")])
def test_a_shell_reads_a_quoted_path_as_it_was_meant(word, meant):
    assert subprocess.check_output(f"printf %s {quoted(word)}", shell=True, text=True, env={"HOME": "/home/a"}) == meant
