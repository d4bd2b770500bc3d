"""What the commands share: how they read arguments and print."""

import argparse
import sys

from runner.display.text import plain


def parser(name: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"python -m runner {name}", description=description)


def add_trust_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="store_true",
        help="let a folder from elsewhere run the code, and use the files and cluster, it names",
    )


def remark(message: str) -> None:
    """Goes to standard error, so that it stays out of piped output."""
    print(plain(message), file=sys.stderr)
