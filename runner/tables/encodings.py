"""Tells a text file's encoding from its first bytes.

A few accented letters cannot tell one code page from another, so only the commonest compete.
"""

import codecs
import re

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1b]")
_MOST_CONTROLS = 0.01  # as a share of a text's characters
_BEYOND_ASCII = re.compile(rb"([A-Za-z]?)([\x80-\xff]+)(?=([A-Za-z]?))")  # with a letter beside it
_FIRST_ACCENTED = 0xC0  # of the letters in Windows-1252


def detect(start: bytes) -> str | None:
    """None if the bytes are not text."""
    encoding = _likeliest(start)
    text = start.decode(encoding, errors="replace")
    return encoding if len(_CONTROL.findall(text)) <= _MOST_CONTROLS * len(text) else None


def _likeliest(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 8:  # in UTF-16, a digit or a separator has one zero byte
        return "utf-16-be" if even > odd else "utf-16-le"
    if start.startswith(codecs.BOM_UTF8) or _decodes(start, "utf-8"):
        return "utf-8"
    return "GB18030" if _decodes(start, "GB18030") and _looks_chinese(start) else "Windows-1252"


def _looks_chinese(start: bytes) -> bool:
    """Chinese takes two bytes a character. Western text has lone ones, or two letters in a word."""
    chinese = western = 0
    for before, run, after in _BEYOND_ASCII.findall(start):
        if len(run) == 1 or (len(run) == 2 and min(run) >= _FIRST_ACCENTED and before + after):
            western += len(run)
        else:
            chinese += len(run)
    return chinese >= western


def _decodes(start: bytes, encoding: str) -> bool:
    """The bytes may end within a character."""
    try:
        codecs.getincrementaldecoder(encoding)().decode(start)
    except UnicodeDecodeError:
        return False
    return True
