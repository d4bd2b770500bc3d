"""When two spellings are one category, and the order of categories."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from runner.tables import cells
from runner.tables.table import as_label

_EXACT_DIGITS = 15  # longer numbers are rounded by a float, so are compared as text
_DECIMAL = re.compile(r"-?\d+(\.\d*)?")


def tidy(label: str, strip_zeros: bool) -> str:
    """1.0 is 1. With `strip_zeros`, so is 01."""
    label = unicodedata.normalize("NFC", label)
    if label.endswith(".0") and label[:-2].lstrip("-").isdecimal():
        return label[:-2]
    return loose(label) if strip_zeros and label.isdecimal() else label


def loose(label: str) -> str:
    """A label without what typing or a spreadsheet may change, such as 1.50 for 1.5."""
    if len(label) <= _EXACT_DIGITS and _DECIMAL.fullmatch(label):
        return str(as_label(float(label)))
    return folded(label)


def folded(label: str) -> str:
    """Without letter case, or the full-width forms that East Asian keyboards give."""
    return unicodedata.normalize("NFKC", label).lower()


def order(label: str) -> tuple[bool, float, str, str]:
    """Numbers by size, then words, then "yes", which makes it the positive class."""
    key = label.lower()
    is_number = key.removeprefix("-").replace(".", "", 1).isdecimal()
    return key in cells.YES, float(key) if is_number else math.inf, key, label


def case_matters(labels: Sequence[str]) -> bool:
    """Whether spellings differ as codes do (AA, Aa, aa), not as typing does (red, Red, RED)."""
    groups = alike(labels, str.lower)
    if len(groups) == 1 and len(groups[0]) == len(set(labels)):
        return True  # nothing else in the column varies
    for group in groups:
        key = group[0].lower()
        typed = {key, key.upper(), key.title(), key.capitalize()}
        doubled_letter = len(key) == 2 and key[0] == key[1]
        if doubled_letter or len(set(group) - typed) > 1:
            return True
    return False


def without_punctuation(label: str) -> str:
    return re.sub(r"(?<=[^\W\d])[ _-]+(?=[^\W\d])", "", label.strip(".,;:!'"))


def alike(labels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """The groups of two or more different labels that share a key."""
    groups = defaultdict(list)
    for label in dict.fromkeys(labels):
        groups[key(label)].append(label)
    return [group for group in groups.values() if len(group) > 1]
