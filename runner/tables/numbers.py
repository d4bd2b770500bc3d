"""Numbers as people write them: 1,234.5 or 1.234,5, $12, (3) and 40%."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.errors import UserError
from runner.tables import cells
from runner.tables.table import Array


def is_typed(column: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(kind(column.type) for kind in kinds)


def floats(column: pa.ChunkedArray) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())


def look_like_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(_bare(text), "|".join(cells.PLAIN_NUMBER.values()))


def parse(text: pa.ChunkedArray, decimal: str | None, cell: Callable[[int], str]) -> Array:
    """NaN where the text is no number. `cell` describes a row, for messages."""
    if decimal != "comma":
        with suppress(pa.ArrowInvalid):
            return floats(text)
    bare = _bare(text)
    point, comma = _styled(bare, "point"), _styled(bare, "comma")
    comma_lead = int(np.isnan(point).sum() - np.isnan(comma).sum())
    if comma_lead == 0 and decimal is None:
        row = pc.index(pc.match_substring(bare, ","), True).as_py()
        if row >= 0:
            raise UserError(
                f"{cell(row)} could have a decimal comma or a thousands comma. "
                "Add dataset.decimal=comma or dataset.decimal=point."
            )
    values = comma if comma_lead > 0 or (comma_lead == 0 and decimal == "comma") else point
    percent = pc.ends_with(text, "%").fill_null(False).to_numpy()
    lacking = ~percent & (abs(values) > 1)
    if percent.any() and lacking.any():
        raise UserError(
            f"{cell(int(lacking.argmax()))} lacks the % that others in its column have. "
            "Add or remove it."
        )
    return np.where(percent, values / 100, values)


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without currency signs and spaces; with an accountant's (1) or a typeset minus as -."""
    text = pc.replace_substring_regex(text, f"[{cells.DECORATION}]", "")
    return pc.replace_substring_regex(
        text, rf"^\((.*)\)$|^[{cells.MINUS}](.*)|(.*\d)-$", r"-\1\2\3"
    )


def _styled(bare: pa.ChunkedArray, decimal: str) -> Array:
    """The values that are numbers under this decimal mark; NaN for the others."""
    text = pc.if_else(pc.match_substring_regex(bare, cells.PLAIN_NUMBER[decimal]), bare, None)
    text = pc.replace_substring(text, "." if decimal == "comma" else ",", "")
    return floats(pc.replace_substring(text, ",", "."))
