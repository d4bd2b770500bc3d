"""Shares numbered pieces of work among processes, none of which outlives its parent."""

import _thread
import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from queue import SimpleQueue

from loky.backend import get_context

from runner.parallel import forking

Work = Callable[[int, Callable[[float], None]], None]  # does one piece, and reports its progress

_INTERRUPTS = signal.SIGINT, signal.SIGTERM
# Messages. Besides these, a worker gets the number of a piece, and sends amounts of progress.
_STOP, _END, _DONE = "stop", "end", "done"


@dataclass
class _Worker:
    process: BaseProcess
    pipe: Connection
    piece: int = 0
    progress: float = 0.0  # that it has reported of this piece

    def tell(self, message: int | str) -> None:
        with suppress(OSError):  # it has died, which reading its pipe will show
            self.pipe.send(message)


def share(
    work: Work, pieces: int, processes: int, fork: bool, on_progress: Callable[[float], None]
) -> list[int]:
    """Returns the pieces that were left undone, because a worker died or `work` raised.

    Without `fork`, `work` is pickled for a new interpreter. That does not import the user's script,
    which therefore needs no main guard.
    """
    workers: list[_Worker] = []
    try:
        with _interrupts_held():
            for _ in range(min(processes, pieces)):
                workers.append(_started(work, fork, workers))
        left = _hand_out(workers, deque(range(pieces)), on_progress)
        _dismiss(workers, _END)
        return left
    except KeyboardInterrupt:
        _dismiss(workers, _STOP)  # they save their work, unless a second Ctrl-C cuts that short
        raise
    finally:
        for worker in workers:
            worker.pipe.close()  # ends a worker at once
            worker.process.join()


def _started(work: Work, fork: bool, earlier: list[_Worker]) -> _Worker:
    context = multiprocessing.get_context("fork") if fork else get_context("loky")
    ours, theirs = context.Pipe()
    inherited = [ours, *(worker.pipe for worker in earlier)] if fork else []
    process = context.Process(target=_serve, args=(work, theirs, fork, inherited))
    with warnings.catch_warnings(action="ignore"):  # that threads exist; a worker uses none of them
        process.start()
    theirs.close()
    return _Worker(process, ours)


def _hand_out(
    workers: list[_Worker], waiting: deque[int], on_progress: Callable[[float], None]
) -> list[int]:
    busy: dict[object, _Worker] = {}
    left = []

    def occupy(worker: _Worker) -> None:
        if waiting:
            worker.piece, worker.progress = waiting.popleft(), 0.0
            worker.tell(worker.piece)
            busy[worker.pipe] = worker

    for worker in workers:
        occupy(worker)
    while busy:
        for pipe in wait([worker.pipe for worker in busy.values()]):
            worker = busy[pipe]
            try:
                message = worker.pipe.recv()
            except (EOFError, OSError):
                left.append(busy.pop(pipe).piece)
                on_progress(-worker.progress)
                continue
            if message == _DONE:
                occupy(busy.pop(pipe))
            else:
                worker.progress += message
                on_progress(message)
    return sorted([*left, *waiting])


def _dismiss(workers: list[_Worker], message: str) -> None:
    for worker in workers:
        worker.tell(message)
    for worker in workers:
        with suppress(EOFError, OSError):
            while True:  # its pipe closes as it ends
                worker.pipe.recv()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker that starts in here holds them too, until it can answer one without a traceback."""
    _hold_interrupts(True)
    try:
        yield
    finally:
        _hold_interrupts(False)


def _hold_interrupts(hold: bool) -> None:
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_BLOCK if hold else signal.SIG_UNBLOCK, _INTERRUPTS)


# The rest runs in a worker.


def _serve(work: Work, pipe: Connection, forked: bool, inherited: list[Connection]) -> None:
    if forked:
        forking.keep_to_one_thread()
    for other in inherited:
        other.close()  # or the parent's death would not close them
    gc.freeze()  # a collection would write to, and so copy, the memory shared with the parent
    for number in _INTERRUPTS:
        signal.signal(number, _interrupt_once)
    pieces: SimpleQueue[int | None] = SimpleQueue()
    # The parent does again whatever fails here, and so meets any error itself.
    with suppress(KeyboardInterrupt, Exception):
        threading.Thread(target=_listen, args=(pipe, pieces), daemon=True).start()
        _hold_interrupts(False)
        for piece in iter(pieces.get, None):
            work(piece, pipe.send)
            pipe.send(_DONE)
        _ignore_interrupts()


def _listen(pipe: Connection, pieces: "SimpleQueue[int | None]") -> None:
    while True:
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            os._exit(1)  # the parent has gone
        if message == _STOP:
            _thread.interrupt_main()
        pieces.put(None if message in (_STOP, _END) else message)


def _interrupt_once(number: int, frame: object) -> None:
    """One Ctrl-C arrives twice, from the terminal and from the parent."""
    _ignore_interrupts()
    raise KeyboardInterrupt


def _ignore_interrupts() -> None:
    for number in _INTERRUPTS:
        signal.signal(number, lambda number, frame: None)
