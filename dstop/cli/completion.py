"""`dstop completion SHELL`: a completion script, made from the parser so that it cannot fall behind."""

import argparse

import shtab

from dstop.cli.parser import build_parser


def run(options: argparse.Namespace) -> int:
    print(shtab.complete(build_parser(), options.shell))
    return 0
