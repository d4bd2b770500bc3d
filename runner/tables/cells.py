"""How people write numbers, dates, missing values and column names."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from runner.tables.table import Array

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "?", "<na>", "#n/a", "#div/0!", "#value!", "#ref!"}
    | {"#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
PLACEHOLDERS = frozenset({"none", "-", "--", ".", "\N{EM DASH}"})  # missing only among numbers
YES = frozenset({"yes", "y", "true", "ja", "si", "sí", "oui", "wahr"})

MINUS = "\N{MINUS SIGN}\N{EN DASH}"
DECORATION = "$€£¥%\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE} '\N{RIGHT SINGLE QUOTATION MARK}"
NUMBER = re.compile(
    rf"\(?[$€£¥ ]*[-+{MINUS}]?[$€£¥]?[.,]?\d[\d.,{DECORATION}]*([eE][-+]?\d+)?[{DECORATION}]*\)?"
)

# These two are matched by Arrow, on text without decoration.
PLAIN_NUMBER = {
    name: rf"^[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})({mark}\d*)?|{mark}\d+)"
    r"([eE][-+]?\d+)?$"
    for name, mark, group in (("point", r"\.", ","), ("comma", ",", r"\."))
}
_MONTH = (
    r"((jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|oct(ober)?"
    r"|(sept?|nov|dec)(ember)?)\.?"
)
DATE = (
    r"(?i)^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(\D|$)|\d{4}[-/]\d{1,2}$|\d{1,2}/\d{4}$|\d{1,2}:\d\d"
    rf"|\d{{4}}年|([a-z]+,? )?(\d{{1,2}}[a-z.]*[-/ ])?{_MONTH}[-/ ]\d)"
)


def name_key(name: str) -> str:
    """What is left of a column's name without letter case, extra spaces or a comment sign."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().removeprefix("# ").split())


def without(values: Array, missing_values: Iterable[str]) -> Array:
    """With NaN for the numbers that the user says stand for a missing value."""
    for spelling in missing_values:
        with suppress(ValueError):  # a word, which no number equals
            values = np.where(values == float(spelling), np.nan, values)
    return values
