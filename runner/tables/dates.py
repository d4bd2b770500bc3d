"""Dates as days since 1970."""

import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime

ISO = "iso"

_SECONDS_A_DAY = 86_400
_DAYS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y-%m", "%Y/%m", "%m/%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
FORMATS = (ISO, *map("".join, itertools.product(_DAYS, _TIMES)), "%H:%M", "%H:%M:%S")


def days(texts: Sequence[str], form: str) -> list[float]:
    """Up to the first text that is not of this form."""
    found = []
    for text in texts:
        try:
            moment = datetime.fromisoformat(text) if form == ISO else datetime.strptime(text, form)
        except (ValueError, re.error):  # the second is of a form that repeats a field
            break
        found.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_A_DAY)
    return found
