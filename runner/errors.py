"""Errors that the user can fix, and helpers for their messages."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class UserError(Exception):
    """A mistake in the config, the data or a folder. The message names the cause and the fix."""


class CannotStack(Exception):
    """Runs cannot share their work. The message follows the name of the user's code."""


class Unrepeatable(UserError):
    """A run cannot go on from its stored state, and must not start again unasked."""


class Unfinished(Exception):
    """Something, such as a full disk, stopped the work. What was saved can be resumed."""

    def __init__(self, reason: str, folder: Path) -> None:
        super().__init__(reason)
        self.folder = folder


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """From here on, whatever stops the work leaves a folder that can be resumed."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.args = (folder,)
        raise
    except OSError as error:
        reason = f"Cannot write {error.filename}: {error.strerror}" if error.filename else error
        raise Unfinished(f"{reason}.", folder) from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or lists the choices when none is close."""
    options = list(choices)
    same_ending = [option for option in options if option.endswith(f".{word}")]
    if close := same_ending or get_close_matches(word, options, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {listing(options)}."


def listing(items: Iterable[object], most: int = 40) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def command(*words: object) -> str:
    """A command line for the user to paste."""
    return " ".join(["python -m runner", *(shell_word(str(word)) for word in words)])


def shell_word(word: str, windows: bool = os.name == "nt") -> str:
    """Quoted where it must be: in double quotes, which every shell knows, if those suffice."""
    if re.fullmatch(r"[\w@+=:,./\\-]+" if windows else r"[\w@+=:,./-]+", word):
        return word
    if windows:
        # A backslash escapes only before a quote, and cmd.exe fills in %NAME% even inside quotes.
        pieces = (re.sub(r'(\\+)("|\Z)', r"\1\1\2", piece) for piece in word.split("%"))
        return "^%".join('"' + piece.replace('"', '""') + '"' for piece in pieces)
    return shlex.quote(word) if re.search(r'["$`\\!]', word) else f'"{word}"'
