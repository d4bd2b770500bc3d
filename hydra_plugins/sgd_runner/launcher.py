"""Hydra accepts launchers only from this namespace, and imports them at every start."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import TaskFunction


class BatchLauncher(Launcher):
    """Hands a sweeper's whole batch to the task function, which can then stack its jobs."""

    def setup(self, *, task_function: TaskFunction, **unused: Any) -> None:
        self.train_batch = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        returned: Sequence[JobReturn] = self.train_batch(job_overrides)
        return returned
