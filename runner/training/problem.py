"""What the runs of a stack share: their data, their objective, and the scores that judge them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from runner.parts.loss import Loss
from runner.parts.metrics import Metric, Scale
from runner.sources.source import Source
from runner.tables.table import Array
from runner.training.callbacks import Callback
from runner.training.meaning import Meaning
from runner.training.objective import Objective
from runner.training.recipe import Recipe
from runner.training.scoring import Models, Modules, Scoring
from runner.training.size import BLOCK_VALUES, Size
from runner.training.state import State, Weights

Columns = dict[str, Array]  # of the history, each (T, K) for T rows and K runs

SAMPLE_ROWS = 2048  # tell a loss to a few percent; all rows would cost a third of an epoch
_GPU_GAIN, _GPU_BLOCKS = 300, 16  # over one core: in arithmetic, and in the values that it can hold


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Subclasses add quicker ways to the same numbers."""

    sources: dict[str, Source]  # by split
    objective: Objective
    meaning: Meaning | None  # of the outputs; without it, only the loss is claimed
    size: Size
    metrics: tuple[Metric, ...]  # all that apply
    scales: dict[str, Scale]  # of those, the loss, and the objective's own scores
    rank_by: str
    loss_scale: float  # a constant guess's training loss, or else an untrained model's
    least_losses: dict[str, float]  # of perfect answers, by split
    unit: float = 1.0  # turns a loss as trained into the data's own units
    least_rows: int = 1  # in a batch
    scores_samples: bool = True  # whether the history may score a sample of a large split
    sample_rows: int = SAMPLE_ROWS  # in such a sample
    final_train_is_sampled: bool = False  # or else the final scores count every training row
    callbacks: tuple[Callback, ...] = ()

    logs_gradient_norm = True

    @property
    def train(self) -> Source:
        return self.sources["train"]

    @property
    def loss(self) -> Loss:
        return self.objective.loss

    @property
    def classes(self) -> int | None:
        return self.meaning.classes if self.meaning else None

    @property
    def on_cpu(self) -> bool:
        return self.objective.factory.device.type == "cpu"

    @property
    def block_values(self) -> int:
        """How many values one forward pass may hold."""
        return BLOCK_VALUES * (1 if self.on_cpu else _GPU_BLOCKS)

    @property
    def needs_autograd(self) -> bool:
        return True

    @property
    def judged(self) -> tuple[str, int]:
        """The history column that ranks and stops runs, and the sign that makes lower better."""
        column = f"{'val' if 'val' in self.sources else 'train'}_{self.rank_by}"
        return column, -1 if self.scales[self.rank_by].higher_is_better else 1

    @property
    def logged_metrics(self) -> list[Metric]:
        return [m for m in self.metrics if m.every_row or m.name == self.rank_by]

    def measured(self, recipe: Recipe) -> dict[str, Source]:
        """The rows that the history scores. Steps on mini-batches leave it noisy anyway."""
        whole = self.train.in_memory and (recipe.full_batch or not self.scores_samples)
        return self.sources if whole else self.samples

    def finally_scored(self, recipe: Recipe) -> dict[str, Source]:
        """For a sample of the training rows, the history's scores do if there are other rows."""
        if not self.final_train_is_sampled:
            return self.sources
        held_out = {name: source for name, source in self.sources.items() if name != "train"}
        if held_out and not self.train.in_memory:
            return held_out
        return self.sources | {"train": self.measured(recipe)["train"]}

    @cached_property
    def samples(self) -> dict[str, Source]:
        """Validation rows stop and rank runs, so all of them count."""
        samples = dict(self.sources)
        for name, source in self.sources.items():
            large = source.rows is None or source.rows > 2 * self.sample_rows
            if name == "train" or (name == "test" and large):
                samples[name] = source.sample(self.sample_rows * (1 if large else 2))
        return samples

    def scoring(self, recipe: Recipe) -> Scoring:
        size = recipe.batching.size
        if self.train.in_memory and self.objective.gathers:
            size = max(size, self.size.rows_to_score)
        return Scoring(self.objective, self.meaning, size, self.unit, recipe.precision)

    def models(self, recipe: Recipe, seeds: Sequence[int], weights: Sequence[Weights]) -> Models:
        """Stored weights, ready to be scored."""
        return Modules.restored(self.scoring(recipe), seeds, weights)

    def rows_per_step(self, recipe: Recipe) -> int:
        return recipe.batching.size * recipe.accumulate

    def rows_scored(self, source: Source) -> int:
        return min(source.rows or 0, 2 * SAMPLE_ROWS)

    def step_seconds(self, recipe: Recipe, runs: int) -> float:
        """Roughly, for a stack of so many runs, with the step's share of the history's scores."""
        scored = sum(map(self.rows_scored, self.sources.values())) / recipe.per_row
        each = self.size.seconds(self.rows_per_step(recipe) + scored)
        return self.size.fixed_seconds + runs * each / (1 if self.on_cpu else _GPU_GAIN)

    def knows_gradient(self, recipe: Recipe) -> bool:
        """Whether the history gets the size of the whole gradient, for `train.tolerance`."""
        return False

    def completed(
        self,
        row: Columns,
        recipe: Recipe,
        states: list[State],
        weights: Callable[[], list[Weights]],
    ) -> Columns:
        """A history row, with whatever else is known of this kind of model."""
        return row

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name in self.__dataclass_fields__
        }
