"""Writes files whole or not at all, and reads them without trusting them.

A folder may come from elsewhere, with links or pipes under runner's names. Nothing here writes or
reads through one.
"""

import csv
import io
import json
import math
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from runner.errors import UserError

FORMAT = 3


def write(path: Path, content: bytes | str | Callable[[BinaryIO], object]) -> None:
    """Puts a new file in the place of `path`, so what a link there led to stays as it is."""
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            if callable(content):
                content(file)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
        os.replace(partial, path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


def append(path: Path, content: bytes) -> None:
    """A file that has a second name, perhaps in a backup, is replaced rather than changed."""
    if _plain_status(path).st_nlink > 1:
        write(path, read(path) + content)
    else:
        with path.open("ab") as file:
            file.write(content)


def read(path: Path) -> bytes:
    _plain_status(path)
    return path.read_bytes()


def is_plain(path: Path) -> bool:
    """Whether there is an ordinary file at `path`: no link, pipe, device or folder."""
    return os.path.isfile(path) and not os.path.islink(path)


def inside(folder: Path, name: str) -> Path:
    """The entry `name` of `folder`, which need not exist, but must not lead out of it."""
    path = folder / name
    if name != "." and os.path.islink(path):
        raise _not_plain(path)
    return path


def subfolder(folder: Path, name: str) -> Path:
    """Like `inside`, and makes the folder if it is missing."""
    path = inside(folder, name)
    path.mkdir(exist_ok=True)
    return path


def remove_if_empty(folder: Path) -> None:
    """Whatever else lies in one of runner's folders is the user's, and keeps the folder there."""
    with suppress(OSError):
        folder.rmdir()


def write_json(path: Path, content: dict[str, Any]) -> None:
    strict = finite({"format": FORMAT, **content})
    write(path, json.dumps(strict, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    import torch

    def save(file: BinaryIO) -> None:
        try:
            torch.save({"format": FORMAT, **content}, file)
        except RuntimeError as error:  # torch's writer fails to close, and hides what stopped it
            if isinstance(error.__context__, KeyboardInterrupt | OSError):
                raise error.__context__ from None
            raise

    write(path, save)


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return of_known_format(json.loads(read(path)), path)


def read_tensors(path: Path) -> dict[str, Any]:
    import torch

    with reading(path):
        content = torch.load(io.BytesIO(read(path)), "cpu", weights_only=True)
        return of_known_format(content, path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Any error while a stored file is parsed becomes a message that names the file."""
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
    safe = ([_not_a_formula(cell) if type(cell) is str else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()


def _not_a_formula(cell: str) -> str:
    return f"'{cell}" if re.match(r"[=@\t\r]|[-+](?![\d.]*$)", cell) else cell


def _plain_status(path: Path) -> os.stat_result:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise _not_plain(path)
    return status


def _not_plain(path: Path) -> UserError:
    return UserError(
        f"{path} is a link or another special file, which runner does not follow. "
        "Remove it, or put a copy in its place."
    )


def of_known_format(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Older formats are for `migrations` to bring up to date."""
    found = content["format"]
    if found not in range(1, FORMAT + 1):
        raise UserError(
            f"{path} has format {found}; this release reads up to {FORMAT}. Upgrade runner."
        )
    return content
