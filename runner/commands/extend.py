"""Adds to a sweep the runs that new values make, and judges old and new together."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.commands import console, finish, resume
from runner.commands.finish import Finished
from runner.errors import UserError, resumable
from runner.store import folders, opening, trust
from runner.store.plan import Plan, locate
from runner.sweeps.growth import Growth


def main(argv: Sequence[str]) -> int:
    parser = console.parser("extend", "Add values to a sweep, without training its runs again.")
    parser.add_argument("folder", metavar="SWEEP", type=Path)
    examples = "such as optimizer.lr=3,10 or seed=1,2 or sweep.samples=64"
    parser.add_argument("values", metavar="KEY=VALUES", nargs="+", help=examples)
    only = "train these values with each other, and not with the old values of their keys"
    parser.add_argument("--only", action="store_true", help=only)
    console.add_trust_flag(parser)
    args = parser.parse_intermixed_args(argv)

    return finish.show(extend(args.folder, args.values, args.trust, args.only))


def extend(
    given: Path, arguments: Sequence[str], approve: bool = False, only: bool = False
) -> Finished:
    address, additions = None, []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key == trust.CLUSTER:
            address = value
        else:
            additions.append(argument)
    if not additions:
        raise UserError("Say what to add, such as optimizer.lr=3,10 or seed=1,2.")
    if approve:
        opening.approve(given)
    folder, _ = _sweep_at(given)
    with resumable(folder), folders.locked(folder):
        _, plan = _sweep_at(given)  # again, now that nobody else can write
        origin = plan.admit(folder, own_cluster=address is not None)
        growth = Growth(folder, plan, origin)
        grown = growth.by_only(additions) if only else growth.by(additions)
        finished = resume.train_pending(folder, grown, address, stored=plan)
    if len(grown.runs) > len(plan.runs):
        return finished
    return replace(finished, lines=[*finished.lines, "", "The sweep had those values already."])


def _sweep_at(given: Path) -> tuple[Path, Plan]:
    folder, plan, run = locate(given)
    if not plan.sweep:
        raise UserError(
            f"{given} is one run, not a sweep. Start a sweep with -m, "
            "or train the run for longer with resume."
        )
    if run:
        raise UserError(f"{given} is one run of a sweep. Name the sweep: {folder}")
    return folder.absolute(), plan
