"""The command line: picks the command, prints its outcome and sets the exit status."""

import argparse
import gc
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from runner.display.text import command, help_text, plain, short
from runner.errors import Unfinished, UserError, counted, listing

if TYPE_CHECKING:
    from runner.config.compose import Composer
    from runner.launch.phases import Finished

SCRIPT = "sgd-runner"


def entry() -> NoReturn:
    # Importing torch makes a million objects that never die; collecting among them costs 0.4 s.
    gc.set_threshold(200_000, 20, 1000)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    commands = {"predict": _predict, "resume": _resume, "report": _report}
    try:
        return commands[argv[0]](argv[1:]) if argv and argv[0] in commands else _train(argv)
    except UserError as error:
        return _complain(2, f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        saved = "".join(f" Carry on with:\n{command('resume', short(f))}" for f in interrupt.args)
        return _complain(130, f"Interrupted.{saved}")
    except Unfinished as error:
        resume = command("resume", short(error.folder))
        return _complain(1, f"Error: {error} Mend that, then carry on with:\n{resume}")
    except MemoryError:
        return _complain(1, "Error: Out of memory. Use fewer rows or columns, or a smaller model.")
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _complain(1, f"Error: {error.filename}: {error.strerror}. Mend that and try again.")


def _complain(status: int, message: str) -> int:
    print(plain(message), file=sys.stderr)
    return status


def _show(finished: "Finished") -> int:
    print(plain("\n".join(finished.lines)), flush=True)
    return 0 if finished.succeeded else 1


def _train(argv: Sequence[str]) -> int:
    from hydra._internal.utils import get_args_parser

    from runner.config.compose import Composer

    if "--version" in argv:
        from importlib.metadata import version

        print(f"{SCRIPT} {version(SCRIPT)}, Hydra {version('hydra-core')}")
        return 0
    parser = get_args_parser()
    parser.prog, parser.usage = "python -m runner", "%(prog)s [-m] [key=value ...]  (see --help)"
    args = parser.parse_intermixed_args(argv)
    directories = [found for found in (args.config_dir, args.config_path) if found]
    composer = Composer(directories, args.config_name or "config")
    if args.help:
        print(help_text(composer.options()), end="")
        return 0
    if args.hydra_help or args.cfg or args.info or args.shell_completion:
        _inspect(composer, parser, args)
        return 0
    if args.resolve or args.experimental_rerun:
        raise UserError(
            "--resolve goes with --cfg job. To repeat a run, use --config-dir RUN/.hydra."
        )

    from runner.launch.launch import launch
    from runner.launch.request import Request

    given = {
        "--config-dir": args.config_dir,
        "--config-path": args.config_path,
        "--config-name": args.config_name,
    }
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    return _show(launch(Request.read(composer, args.overrides, args.multirun), flags))


def _inspect(
    composer: "Composer", parser: argparse.ArgumentParser, args: argparse.Namespace
) -> None:
    """Hydra's own flags that print something instead of training."""
    from runner.config import overrides

    hydra, name = composer.hydra, composer.name
    sys.argv[0] = SCRIPT  # shells complete a command's name, which `python -m runner` is not
    if args.shell_completion:
        os.environ["COMP_LINE"] = re.sub(r"^.*?-m runner", SCRIPT, os.environ.get("COMP_LINE", ""))
        hydra.shell_completion(name, args.overrides)
        return
    chosen = [axis.choices[0] for axis in overrides.parse(args.overrides, composer.loader)]
    args.overrides = [override.text for override in chosen]
    with composer.explaining(chosen):
        if args.hydra_help:
            hydra.hydra_help(name, parser, args)
        elif args.cfg:
            hydra.show_cfg(name, args.overrides, args.cfg, args.package, args.resolve)
        else:
            hydra.show_info(args.info, name, args.overrides)


def _parser(name: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"python -m runner {name}", description=description)


def _predict(argv: Sequence[str]) -> int:
    parser = _parser("predict", "Write a CSV row of predictions for each row of FILE.")
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, help="a run, or a sweep for its best run"
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="CSV, TSV, xlsx or Parquet")
    keys = "dataset.header, dataset.decimal, dataset.encoding or dataset.sheet, for FILE"
    parser.add_argument("options", metavar="KEY=VALUE", nargs="*", default=[], help=keys)
    args = parser.parse_args(argv)

    from runner import results

    pairs = (option.removeprefix("dataset.").partition("=") for option in args.options)
    dialect = {key: {"true": True, "false": False}.get(text, text) for key, _, text in pairs}
    stored = results.load(args.folder)
    run = stored.best if isinstance(stored, results.SweepResult) else stored
    predictions = run.predict(args.file, **dialect)
    print(predictions.to_csv(), end="", flush=True)
    if run is not stored:
        _complain(0, f"Predicted with the best run, {run.folder.name}.")
    if predictions.skipped:
        _complain(0, f"Skipped {counted(predictions.skipped, 'blank row')} between the others.")
    if predictions.empty:
        rows, columns = counted(predictions.empty, "row"), listing(predictions.unusable_columns)
        _complain(0, f"No prediction for {rows}: a missing value or unseen category in {columns}.")
    return 0


def _resume(argv: Sequence[str]) -> int:
    parser = _parser("resume", "Finish an interrupted run or sweep, or train it for longer.")
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument(
        "changes",
        metavar="KEY=VALUE",
        nargs="*",
        default=[],
        help="train.epochs=N, cluster.address=ADDRESS",
    )
    args = parser.parse_args(argv)

    from runner.launch.resume import resume

    return _show(resume(args.folder, args.changes))


def _report(argv: Sequence[str]) -> int:
    parser = _parser("report", "Draw the plots and report.html of runs and sweeps, side by side.")
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    args = parser.parse_args(argv)

    from runner.launch.report import report

    print(f"Report:  {short(report(args.folders))}")
    return 0
