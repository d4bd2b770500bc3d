"""What this user has made or approved, remembered as digests in their own data folder.

Anyone can write a folder that names `os.system` as its model. So what a folder names is used only
if a digest of it, called a claim, is stored here. A claim leaves out the folder's own path, so a
folder stays trusted when it is moved or copied.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.config.schema import FUNCTION_KEYS, code_in, dotted
from runner.errors import UserError, listing
from runner.store import files

CLUSTER = "cluster.address"
_DATA = "dataset.path"
_MOST_ARGUMENTS = 6  # that a refusal shows

# The keys under which an override can only choose a built-in option or set a plain value.
_HARMLESS_KEY = re.compile(
    r"[+~]*(seed|experiment|task|(dataset|model|loss|optimizer|scheduler|train|plot|sweep)[\w.]*)"
)

_unsaved: dict[Path, str] = {}  # with a read-only data folder, trust lasts as long as the process


def claim(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def remember(claim: str, note: str = "") -> None:
    if recall(claim) == note:
        return
    record = _record(claim)
    try:
        record.parent.mkdir(parents=True, exist_ok=True)
        files.write(record, os.fsencode(note))
    except OSError:
        _unsaved[record] = note


def recall(claim: str) -> str | None:
    """The note that a claim was remembered with, or None if it never was."""
    record = _record(claim)
    try:
        return os.fsdecode(record.read_bytes())
    except OSError:
        return _unsaved.get(record)


def named_by(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that point outside a config: code with its arguments, a file, a cluster."""
    names = dotted(code_in(tree))
    names.pop("optimizer.lr", None)  # so that a sweep over rates makes one claim
    path = (tree.get("dataset") or {}).get("path")
    if path is not None:
        names[_DATA] = path
    address = (tree.get("cluster") or {}).get("address")
    if address not in (None, "local"):
        names[CLUSTER] = address
    return names


def needing_approval(folder: Path, tree: Mapping[str, Any], checked_data: bool) -> dict[str, Any]:
    """The entries of `named_by` that the user must approve.

    A file under the working directory, which is the user's own choice, needs none if it will be
    checked against a fingerprint: it is then only used if the folder's maker had it too.
    """
    names = named_by(tree)
    if _DATA in names and checked_data and _is_local(str(names[_DATA]), folder):
        del names[_DATA]
    return names


def refuse_absent_data(folder: Path, tree: Mapping[str, Any], origin: str) -> None:
    """For a config that is not approved, and so whose file is not looked for at its origin."""
    path = named_by(tree).get(_DATA)
    if path is not None and not any(Path(start, str(path)).exists() for start in (".", folder)):
        raise UserError(
            f"{folder} needs {path}, which is not in the working directory. Put it here, or "
            f"if you trust whoever made the folder, add --trust to look in {origin}."
        )


def is_harmless(word: str) -> bool:
    """Whether a word of a command line is an override that names no code, resolver or cluster."""
    key, _, value = word.partition("=")
    if key in FUNCTION_KEYS:
        return re.fullmatch(r"[\w,\[\]]*", value) is not None
    if key.lstrip("+") == _DATA:
        return re.fullmatch(r"""['"]?\w[\w ./-]*['"]?""", value) is not None and ".." not in value
    if "_target_" in word or "{" in word:
        return False
    names_a_file = "." not in key and re.search(r"[/\\]", value)  # an option outside its group
    return _HARMLESS_KEY.fullmatch(key) is not None and not names_a_file


def refusal(folder: Path, names: Mapping[str, Any]) -> UserError:
    """Names all the code, since arguments could crowd it out, and the rest as far as it fits."""
    outside = (*FUNCTION_KEYS, CLUSTER, _DATA)
    main = [key for key in names if key in outside or "_target_" in f"{key}={names[key]}"]
    keys = [*main, *(key for key in names if key not in main and not key.endswith(".name"))]
    shown = listing((f"{key}={names[key]}" for key in keys), most=len(main) + _MOST_ARGUMENTS)
    return UserError(
        f"{folder} names {shown}, and you have not approved that on this machine. If you trust "
        "whoever made it, add --trust (from Python, trust=True). That is needed only once."
    )


def _is_local(path: str, folder: Path) -> bool:
    if path.startswith("~") or Path(path).anchor:
        return False
    for start in (Path.cwd(), folder):  # data given from Python lies in the folder
        if not (start / path).resolve().is_relative_to(start.resolve()):
            return False
    return True


def _record(claim: str) -> Path:
    from platformdirs import user_data_dir

    data = os.environ.get("RUNNER_DATA_DIR") or user_data_dir("sgd-runner", appauthor=False)
    return Path(data, "trusted", claim)
