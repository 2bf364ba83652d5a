"""`python -m gpuboost demo`, `info` or `selftest`."""

import argparse
import sys

from gpuboost.commands.demo import demo
from gpuboost.commands.info import info
from gpuboost.commands.selftest import selftest


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuboost")
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in (demo, info, selftest):
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(run=command)
    return parser.parse_args(arguments).run()


if __name__ == "__main__":
    sys.exit(main())
