"""Builds each setup once for the runs that share it."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import torch

from runner.config.schema import Config
from runner.data.load import Loader
from runner.data.own import OwnData
from runner.data.prepared import Data
from runner.linear import penalty
from runner.linear.penalty import Penalty
from runner.setup import of_batches, of_module, of_network, same_data
from runner.setup.setup import Setup
from runner.setup.table_tensors import whitens
from runner.store.plan import PlannedRun


class Setups:
    """Keeps the last setup, which the next stack usually shares."""

    def __init__(self, loader: Loader, threads: int | None = None) -> None:
        self.loader = loader
        self.threads = threads or torch.get_num_threads()  # the launch's; training changes them
        self._last: tuple[str, Setup] | None = None

    def get(self, config: Config, chosen: Penalty | None = None) -> Setup:
        """`chosen` is what `weight_decay=auto` chose for this config before, if anything."""
        key = setup_key(config)
        if self._last is None or self._last[0] != key or chosen not in (None, self._last[1].chosen):
            self._last = None  # frees its memory first
            self._last = key, _built(config, self.loader.load(config), chosen)
        return self._last[1]

    def for_runs(self, runs: Sequence[PlannedRun]) -> Setup:
        """Also fingerprints the user's data, and refuses data that no longer matches.

        The runs keep an automatic weight decay, so that they go on with it wherever they resume.
        """
        config = runs[0].config
        if config.dataset.part.users_rows:
            same_data.check(runs, self.loader, self.threads)
        kept = next((Penalty(**run.penalty) for run in runs if run.penalty), None)
        setup = self.get(config, kept)
        for run in runs:
            run.penalty = asdict(setup.chosen) if setup.chosen else None
        return setup


def setup_key(config: Config) -> str:
    """Equal for configs that share a setup."""
    train = config.train
    parts = config.dataset, config.model, config.loss, config.metrics, config.rank_by
    decay = whitens(config), config.optimizer.wants_penalty, train.decay_bias
    has_first_batch = config.dataset.part.runs_code or not config.model.linear or config.loss.code
    batches = has_first_batch and (train.batch_size, train.shuffle, train.unit, train.precision)
    return repr((parts, config.callbacks, decay, batches, train.dtype, train.device))


def _built(config: Config, data: Data | OwnData, chosen: Penalty | None) -> Setup:
    if isinstance(data, OwnData):
        setup = of_batches.setup_of(config, data)
        if not config.optimizer.wants_penalty:
            return setup
        return replace(setup, chosen=chosen or penalty.for_network(setup.problem.train.rows))
    if config.optimizer.wants_penalty:
        return _with_penalty(config, data, chosen)
    return _of_table(config, data)


def _of_table(config: Config, data: Data, spares_bias: bool = False) -> Setup:
    network = data.model.network(len(data.x["train"]), data.schema.outputs)
    if network is None or data.loss.takes_model:
        return of_module.setup_of(config, data)
    return of_network.setup_of(config, data, network, spares_bias)


def _with_penalty(config: Config, data: Data, chosen: Penalty | None) -> Setup:
    """The penalty comes first, since it decides how the inputs are scaled."""

    def penalised(decay: float, rows: Data) -> Setup:
        optimizer = config.optimizer.with_penalty(decay)
        spares_bias = decay > 0 and penalty.spares_bias(config, rows)
        return _of_table(replace(config, optimizer=optimizer), rows, spares_bias)

    setup = None
    if chosen is None and (not data.model.linear or data.loss.takes_model):
        chosen = penalty.for_network(len(data.y["train"]))
    if chosen is None and (rows := penalty.trial_data(data)):
        trial = penalised(1.0, rows)
        assert trial.facts.landscape
        chosen = penalty.for_linear(trial.facts.landscape, len(data.y["train"]))
        setup = trial if chosen.decay and rows is data else None
    chosen = chosen or Penalty()
    setup = setup or penalised(chosen.decay, data)
    return replace(setup, chosen=chosen, notes=[*setup.notes, *filter(None, [chosen.note])])
