"""Writes files whole or not at all, and reads them without trusting them."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.errors import UserError

FORMAT = 1


def write(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f".{path.name[:8]}.partial")  # TensorBoard would read a full name
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        os.replace(partial, path)
    except OSError as error:
        error.filename = str(path)
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, content: dict[str, Any]) -> None:
    strict = finite({"format": FORMAT, **content})
    write(path, json.dumps(strict, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    import torch

    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **content}, buffer)
    write(path, buffer.getvalue())


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return _of_known_format(json.loads(path.read_bytes()), path)


def read_tensors(path: Path) -> dict[str, Any]:
    import torch

    with reading(path):
        return _of_known_format(torch.load(path, "cpu", weights_only=True), path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong while a stored file is taken apart is the file's fault."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Restore it, or train the run again.") from error
    except PermissionError as error:
        raise UserError(f"{path} cannot be read. Check its permissions.") from error
    except Exception as error:
        fix = "Delete it to train those runs again" if "checkpoints" in path.parts else "Restore it"
        raise UserError(f"{path} is damaged, or runner did not write it. {fix}.") from error


def finite(value: Any) -> Any:
    """With null for NaN and infinity, which JSON lacks."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    return [finite(item) for item in value] if isinstance(value, list | tuple) else value


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    safe = ([_inert(cell) if type(cell) is str else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()


def _inert(cell: str) -> str:
    return f"'{cell}" if re.match(r"[=@\t\r]|[-+](?![\d.]*$)", cell) else cell


def _of_known_format(content: dict[str, Any], path: Path) -> dict[str, Any]:
    if content["format"] != FORMAT:
        found = content["format"]
        raise UserError(f"{path} has format {found}; this release reads {FORMAT}. Upgrade runner.")
    return content
