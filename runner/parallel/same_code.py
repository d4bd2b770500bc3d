"""Makes sure that a cluster has this very runner. With other code it would give other numbers.

The functions that travel are nested, so that they are pickled whole and need no runner to run.
"""

from collections.abc import Callable
from typing import Any

from runner.errors import UserError

_FIX = "Install this same runner there, or train here with cluster.address=null"


def check(client: Any, address: str) -> None:
    """Of the scheduler, and of the workers that have joined."""
    fault = _fault_finder()
    found = {f"The Dask scheduler at {address}": client.run_on_scheduler(fault)}
    found |= {f"The Dask worker at {worker}": text for worker, text in client.run(fault).items()}
    for machine, text in found.items():
        if text:
            raise UserError(f"{machine} {text}. {_FIX}.")


def guard() -> Callable[..., Any]:
    """A task that unpickles a value or a call, but not on an unfit worker that joined later."""
    fault, fix = _fault_finder(), _FIX

    def task(packed: bytes, *arguments: Any) -> Any:
        import pickle

        text = fault()
        if text:
            raise ConnectionRefusedError(f"A Dask worker {text}. {fix}")
        try:
            unpacked = pickle.loads(packed)
        except ModuleNotFoundError as error:
            raise ConnectionRefusedError(
                f"A Dask worker lacks {error.name}, which your code imports. Install it there, "
                "or train here with cluster.address=null"
            ) from error
        return unpacked(*arguments) if arguments else unpacked

    return task


def _fault_finder() -> Callable[[], str | None]:
    """A function that says what is wrong with the runner where it is called."""

    def digest() -> str:
        import hashlib
        from pathlib import Path

        import runner.errors

        # Kept from the first look, as a process goes on with the code that it has imported.
        if "_digest" not in vars(runner):
            sources = sorted(Path(runner.errors.__file__).parent.rglob("*.py"), key=Path.as_posix)
            code = b"".join(path.read_bytes() for path in sources).replace(b"\r\n", b"\n")
            vars(runner)["_digest"] = hashlib.sha256(code).hexdigest()
        return str(vars(runner)["_digest"])

    wanted = digest()

    def fault() -> str | None:
        try:
            return None if digest() == wanted else "has another version of runner's code"
        except ImportError:
            return "lacks runner (the package sgd-runner)"

    return fault
