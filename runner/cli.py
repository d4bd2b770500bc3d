"""The command line: picks the command, prints its outcome and sets the exit status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from runner.display.text import plain, short
from runner.errors import Unfinished, UserError, command

_COMMANDS = ("predict", "resume", "extend", "report", "export", "list")  # any other line trains


def entry() -> NoReturn:
    _allow_any_text()
    # Importing torch makes a million objects that never die; collecting among them costs 0.4 s.
    gc.set_threshold(200_000, 20, 1000)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    named = bool(argv) and argv[0] in _COMMANDS
    name, arguments = (argv[0], argv[1:]) if named else ("train", argv)
    try:
        return int(import_module(f"runner.commands.{name}").main(arguments))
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


def _allow_any_text() -> None:
    """Names of files and columns may be in any language, whatever the locale."""
    if sys.getfilesystemencoding() == "ascii" and not "".join([os.getcwd(), *sys.argv]).isascii():
        # Python could not decode those, and only its UTF-8 mode can.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _complain(status: int, message: str) -> int:
    print(plain(message), file=sys.stderr)
    return status
