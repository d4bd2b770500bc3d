"""The default command: trains a run or a sweep, or answers one of Hydra's flags."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from runner.commands import console
from runner.display import painter
from runner.display.text import help_text
from runner.errors import UserError
from runner.store import opening

if TYPE_CHECKING:
    from runner.config.compose import Composer

SCRIPT = "sgd-runner"


def main(argv: Sequence[str]) -> int:
    from runner.config import internals
    from runner.config.compose import Composer

    if "--version" in argv:
        from importlib.metadata import version

        print(f"{SCRIPT} {version(SCRIPT)}, Hydra {version('hydra-core')}")
        return 0
    parser = internals.flags_parser()
    parser.prog, parser.usage = "python -m runner", "%(prog)s [-m] [key=value ...]  (see --help)"
    console.add_trust_flag(parser)
    args = parser.parse_intermixed_args(argv)
    directories = [found for found in (args.config_dir, args.config_path) if found]
    config_name = args.config_name or "config"
    opening.admit_configs(directories, config_name, args.trust)
    composer = Composer(
        directories, config_name, stored=opening.stored_config(directories, config_name)
    )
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

    from runner.commands.launch import launch
    from runner.sweeps.request import Request

    given = {
        "--config-dir": args.config_dir,
        "--config-path": args.config_path,
        "--config-name": args.config_name,
    }
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    request = Request.read(composer, args.overrides, args.multirun)
    with painter.head_start():
        finished = launch(request, flags)

    from runner.commands.finish import show

    return show(finished)


def _inspect(
    composer: "Composer", parser: argparse.ArgumentParser, args: argparse.Namespace
) -> None:
    """Hydra's own flags that print something instead of training."""
    from runner.runs.hydra_job import logging_restored

    hydra, name = composer.session.hydra, composer.name
    sys.argv[0] = SCRIPT  # shells complete a command's name, which `python -m runner` is not
    if args.shell_completion:
        os.environ["COMP_LINE"] = re.sub(r"^.*?-m runner", SCRIPT, os.environ.get("COMP_LINE", ""))
        with composer.session.active():
            hydra.shell_completion(name, args.overrides)
        return
    chosen = [axis.choices[0] for axis in composer.parse(args.overrides)]
    args.overrides = [override.text for override in chosen]
    # Hydra prints through `logging`, which would answer a closed pipe with tracebacks.
    with composer.explaining(chosen), logging_restored(), redirect_stdout(io.StringIO()) as shown:
        if args.hydra_help:
            hydra.hydra_help(name, parser, args)
        elif args.cfg:
            hydra.show_cfg(name, args.overrides, args.cfg, args.package, args.resolve)
        else:
            hydra.show_info(args.info, name, args.overrides)
    print(shown.getvalue(), end="", flush=True)
