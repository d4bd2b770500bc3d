"""Builds what runs share from a config: scaled tensors, the network, the loss and the landscape."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.analysis import scores
from runner.analysis.landscape import Landscape
from runner.analysis.scene import Scene, frame_epochs
from runner.config.schema import Config, LossConfig
from runner.data.load import Loader
from runner.data.prepared import Data
from runner.data.scaling import Scaling, is_cheap_to_factor, triangle
from runner.errors import UserError, suggest
from runner.store.plan import PlannedRun
from runner.tables.table import Array
from runner.training.build import build_network
from runner.training.custom import FunctionLoss, Module
from runner.training.loop import Recipe
from runner.training.losses import L1, LOSSES, Loss, built_in_loss
from runner.training.networks import Linear
from runner.training.optimizers import RULES, Method
from runner.training.problem import Problem, Split


@dataclass(frozen=True)
class Setup:
    data: Data
    scaling: Scaling
    problem: Problem
    landscape: Landscape

    @property
    def is_linear(self) -> bool:
        return isinstance(self.problem.network, Linear)

    @cached_property
    def scene(self) -> tuple[Scene, Tensor]:
        scene, inputs = Scene.of(self.data)
        return scene, torch.from_numpy(self.scaling.inputs(inputs)).to(self.problem.train.x)

    @cached_property
    def guess_scores(self) -> dict[str, float]:
        return scores.constant_guess(self.data.y, self.problem.classifies)

    @cached_property
    def input_sizes(self) -> Array:
        """The root mean square of each input in the data's own units, then 1 for the bias."""
        return np.array(
            [*(math.sqrt(x @ x / len(x)) for x in np.asarray(self.data.x["train"], float)), 1]
        )

    @torch.no_grad()
    def outputs(self, theta: Tensor, x: Tensor) -> Array:
        """One run's logits, or its predictions in the data's own units."""
        z = self.problem.network.forward(theta.to(x)[None], x)[0]
        return self.scaling.own_outputs(z.cpu().double().numpy())

    def own_weights(self, theta: Tensor) -> Array:
        """(..., P) as trained -> (..., C, D + 1) in the data's own units."""
        shape = (*theta.shape[:-1], self.data.schema.outputs, -1)
        return self.scaling.own_weights(theta.double().numpy().reshape(shape))


class Setups:
    """Keeps the last setup, which the next stack usually shares."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._last: tuple[str, Setup] | None = None

    def get(self, config: Config) -> Setup:
        key = setup_key(config)
        if self._last is None or self._last[0] != key:
            self._last = None
            self._last = key, _build(config, self.loader.load(config))
        return self._last[1]

    def for_runs(self, runs: Sequence[PlannedRun]) -> Setup:
        """Also fingerprints the user's data, and refuses data that no longer matches."""
        config = runs[0].config
        if config.dataset.part.users_rows:
            fingerprint = self.loader.load(config).fingerprint
            for run in runs:
                if run.fingerprint not in (None, fingerprint):
                    fix = "Restore it, or start a new run."
                    raise UserError(f"The data in {config.dataset.source} has changed. {fix}")
                run.fingerprint = fingerprint
        return self.get(config)


def setup_key(config: Config) -> str:
    train = config.train
    return repr(
        (config.dataset, config.model, config.loss, _whitens(config), train.dtype, train.device)
    )


def recipe_of(config: Config) -> Recipe:
    optimizer = config.optimizer
    torch_class = None
    if optimizer.target:
        torch_class = usercode.locate("optimizer", optimizer.target)
        usercode.check_call("optimizer", torch_class, {**optimizer.options, "lr": 1}, positional=1)
        try:
            torch_class([torch.zeros(2, 2)], lr=1, **optimizer.options)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"optimizer._target_={optimizer.target}: {error}. Change that."
            ) from error
    elif optimizer.rule not in RULES:
        raise UserError(f"Unknown optimizer '{optimizer.name}'. {suggest(optimizer.name, RULES)}")
    frames = frame_epochs(config.train) if config.plot.animate else frozenset()
    return Recipe(Method(optimizer, torch_class), config.scheduler, config.train, frames)


def _whitens(config: Config) -> bool:
    """Weight decay is defined on standardized weights, so it rules whitening out."""
    wanted = config.dataset.standardize and config.dataset.whiten
    return wanted and config.model.is_linear and config.optimizer.penalty == 0


def _build(config: Config, data: Data) -> Setup:
    device, dtype = _device(config.train.device), getattr(torch, config.train.dtype)
    classifies, averaged = data.schema.classes is not None, config.loss.reduction == "mean"
    scaling = Scaling.identity(len(data.schema.inputs))
    if config.dataset.standardize:
        target = None if classifies else data.y["train"]
        scaling = Scaling.fit(np.asarray(data.x["train"], float), target, _whitens(config))
    loss = _loss(replace(config.loss, name=data.loss), scaling, data.model == "logistic")

    splits, exact = {}, {}
    for name, y in data.y.items():
        x, y = scaling.inputs(data.x[name]), scaling.target(y)
        if data.schema.outputs > 1:
            y = (y == np.arange(data.schema.outputs)[:, None]).astype(float)
        rows = whole = torch.from_numpy(x), torch.from_numpy(y)
        if config.model.is_linear and loss.squared and _worth_compressing(*x.shape):
            few = torch.from_numpy(triangle(x, y[None]).T.copy())
            whole = few[:-1], few[-1]
        scale = 1 / x.shape[1] if averaged else 1.0
        exact[name] = (*whole, scale)
        x_on, y_on = (tensor.to(device, dtype) for tensor in rows)
        few_x, few_y = (x_on, y_on) if whole is rows else (t.to(device, dtype) for t in whole)
        splits[name] = Split(x_on, y_on, (few_x, few_y, scale))

    train, unit = splits["train"], scaling.y_scale**loss.power
    network = build_network(config.model, data.schema.outputs, train.x[:, :7])
    takes_logits = data.loss in ("bce", "cross_entropy")
    if takes_logits and isinstance(network, Module) and network.ends_in_probabilities():
        raise UserError(
            f"{config.model.target} ends in a sigmoid or softmax, which loss={data.loss} applies "
            "itself. Remove it from the model, so that it returns logits."
        )
    baseline = _constant_loss(loss, train.y, classifies) * train.whole[2] * unit
    problem = Problem(splits, network, loss, averaged, classifies, unit, baseline)
    landscape = Landscape(exact["train"], train.rows, loss, config.model.is_linear)
    return Setup(data, scaling, problem, landscape)


def _worth_compressing(columns: int, rows: int) -> bool:
    """A linear model's squared loss sees only the Gram matrix, which D + 2 rows can carry."""
    return rows > max(500, 4 * columns) and is_cheap_to_factor(columns, rows)


def _loss(config: LossConfig, scaling: Scaling, logistic: bool) -> Loss:
    if config.target:
        found = usercode.locate("loss", config.target)
        is_class = inspect.isclass(found)
        usercode.check_call("loss", found, config.options, positional=0 if is_class else 2)
        function = found(**config.options) if is_class else partial(found, **config.options)
        return FunctionLoss(function, scaling.y_shift, scaling.y_scale)
    if config.name not in LOSSES:
        raise UserError(f"Unknown loss '{config.name}'. {suggest(config.name, LOSSES)}")
    return built_in_loss(config, scaling.y_scale, logistic)


@torch.no_grad()
def _constant_loss(loss: Loss, y: Tensor, classifies: bool) -> float:
    guess = y.median() if isinstance(loss, L1) else y.mean(-1, keepdim=True)
    if classifies:
        guess = guess.clamp(min=1e-6).log() if y.dim() == 2 else guess.logit(1e-6)
    return float(loss.total(guess.expand_as(y)[None].clone(), y))


def _device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UserError(f"train.device={name} is not valid. Use cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"train.device={name}, but torch {torch.__version__} sees {torch.cuda.device_count()} "
            "CUDA devices. Use train.device=cpu, or install a CUDA build of torch beside a GPU."
        )
    return torch.device(name)
