"""Errors that the user can mend, and how to word them."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class UserError(Exception):
    """A mistake in the config, the data or a folder. The message names the cause and the fix."""


class Unfinished(Exception):
    """The system stopped the work, as a full disk does. What was saved can be resumed."""

    def __init__(self, folder: Path, cause: OSError) -> None:
        reason = f"Cannot write {cause.filename}: {cause.strerror}" if cause.filename else cause
        super().__init__(f"{reason}.")
        self.folder = folder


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
