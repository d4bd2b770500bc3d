"""The phases that a launch and a resume share: find workers, train, sum up."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from runner.display import terminal
from runner.errors import Unfinished
from runner.execution.restoring import regrouped
from runner.execution.scheduling import Scheduler
from runner.execution.setup import Setups
from runner.execution.workers import Workers, in_process
from runner.store.plan import Plan, PlannedRun


def workers_at(address: str | None, origin: str) -> AbstractContextManager[Workers]:
    if address is None:
        return in_process()
    from runner.execution import cluster

    return cluster.connect(address, Path(origin))


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """From here on, whatever stops the work leaves a folder that can be resumed."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.args = (folder,)
        raise
    except OSError as error:
        reason = f"Cannot write {error.filename}: {error.strerror}" if error.filename else error
        raise Unfinished(f"{reason}.", folder) from error


def train(
    folder: Path,
    plan: Plan,
    stacks: list[list[PlannedRun]],
    wanted: Collection[str],
    setups: Setups,
    workers: Workers,
) -> None:
    with terminal.progress_bar(len(wanted)) as on_progress:
        scheduler = Scheduler(folder, plan.origin, setups, workers, wanted, on_progress)
        scheduler.train(regrouped(folder, stacks, wanted))
