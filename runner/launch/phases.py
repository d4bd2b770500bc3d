"""The phases that a launch and a resume share: find workers, train, sum up."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from runner.display import terminal
from runner.errors import Unfinished
from runner.launch import report
from runner.launch.execute import Execution
from runner.launch.setup import Setups
from runner.launch.workers import Workers, in_process
from runner.store import checkpoints, sweeps
from runner.store.plan import Job, Plan


@dataclass(frozen=True)
class Finished:
    folder: Path
    lines: list[str]  # the summary for the terminal
    succeeded: bool


def workers_at(address: str | None, origin: str) -> AbstractContextManager[Workers]:
    if address is None:
        return in_process()
    from runner.launch import cluster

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
    stacks: list[list[Job]],
    wanted: Collection[str],
    setups: Setups,
    workers: Workers,
) -> None:
    with terminal.progress_bar(len(wanted)) as on_progress:
        Execution(folder, plan.origin, setups, workers, on_progress).run(stacks, wanted)


def finish(folder: Path, plan: Plan) -> Finished:
    if plan.sweep:
        verdict = report.summarise(folder, plan).verdict
        lines = terminal.sweep_summary(folder, plan, verdict)
    else:
        report.draw_run(folder)
        verdict = sweeps.read_verdict(folder, plan)
        lines = terminal.run_summary(folder, plan.jobs[0], plan)
    if verdict.count("finished") + verdict.count("diverged") == len(plan.jobs):
        checkpoints.clear(folder)
    return Finished(folder, lines, verdict.count("finished") > 0 and not verdict.count("failed"))
