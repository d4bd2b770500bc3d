"""model.pt, which predicts and is safe to share, and state.pt, which holds what is not."""

import secrets
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner import usercode
from runner.analysis.result import Status
from runner.analysis.scene import Scene
from runner.data.encoding import Schema
from runner.data.scaling import Scaling
from runner.parts.models import MODELS, Model
from runner.store import files, migrations, trust
from runner.tables.table import Array
from runner.training.state import State

NAME = "model.pt"
STATE = "state.pt"
_OF_MODULES = ("seed", "extras", "probe")


@dataclass(frozen=True)
class SharedModel:
    """All of model.pt: a trained model and how to feed it, but no row of the data and no path."""

    model: Model
    state_dict: dict[str, Tensor]  # for a linear model, in the data's own units
    schema: Schema
    scaling: Scaling
    origin: str | None  # where the user's module lies; None if the user has not approved it
    status: Status = field(default="finished", kw_only=True)
    # The rest serve a user's module.
    seed: int = field(default=0, kw_only=True)  # under which it was built
    extras: dict[str, Tensor] = field(default_factory=dict, kw_only=True)  # beyond its state_dict
    probe: tuple[Tensor, Tensor] | None = field(default=None, kw_only=True)  # made-up x, and z

    def admit_code(self, path: Path) -> None:
        """Call this before building the model. It refuses code that the user has not approved."""
        if not self.model.code:
            return
        if self.origin is None:
            raise trust.refusal(path, {"model._target_": self.model.code})
        usercode.search_in(Path.cwd())
        usercode.search_in(Path(self.origin))

    def write(self, folder: Path) -> None:
        scaling = {key: value for key, value in vars(self.scaling).items() if key != "whitener"}
        content: dict[str, Any] = {
            "state_dict": self.state_dict,
            "status": self.status,
            "model": {key: value for key, value in vars(self.model).items() if key != "init"},
            **{key: getattr(self, key) for key in _OF_MODULES},
            "schema": self.schema.to_plain(),
            "scaling": {key: np.asarray(value).tolist() for key, value in scaling.items()},
            "mark": None,
        }
        if self.model.code and self.origin:
            content["mark"] = _mark(self.origin)
            trust.remember(_claim(content), self.origin)
        files.write_tensors(folder / NAME, content)

    @classmethod
    def read(cls, path: Path) -> "SharedModel":
        """`path` is a run's folder, or the file itself under any name."""
        path = _file(path)
        content = files.read_tensors(path)
        with files.reading(path):
            return _shared(content)


@dataclass(frozen=True)
class StoredModel(SharedModel):
    """With state.pt: a picture's worth of rows, and the state from which the run can go on."""

    scene: Scene
    outputs: dict[int, Array]  # the model's on the scene, by epoch; the last are the saved weights'
    training: State  # a stack of one

    def write(self, folder: Path) -> None:
        content = {
            "scene": vars(self.scene) | {"points": torch.from_numpy(self.scene.points)},
            "outputs": {epoch: torch.from_numpy(z) for epoch, z in self.outputs.items()},
            "training": self.training.to_plain(),
        }
        files.write_tensors(folder / STATE, content)
        super().write(folder)

    @classmethod
    def read(cls, path: Path) -> "StoredModel":
        """`path` is a run's folder."""
        content = files.read_tensors(path / NAME)
        with files.reading(path / NAME):
            shared = _shared(content)
        source = path / NAME if migrations.holds_state(content) else path / STATE
        if source.name == STATE:
            content = files.read_tensors(source)
        with files.reading(source):
            state = migrations.state(content)
            scene, outputs = _scene(state)
            training = State.from_plain(state["training"])
            return cls(**vars(shared), scene=scene, outputs=outputs, training=training)


def read_scene(folder: Path) -> tuple[Scene, dict[int, Array]]:
    """A run's scene and its model's outputs there, without reading the model."""
    path = folder / STATE
    if not path.exists():
        stored = StoredModel.read(folder)
        return stored.scene, stored.outputs
    content = files.read_tensors(path)
    with files.reading(path):
        return _scene(migrations.state(content))


def approve(path: Path, origin: Path) -> None:
    """Let the model in `path` import its module, from `origin` unless its place is known."""
    content = files.read_tensors(_file(path))
    with files.reading(_file(path)):
        shared, claim = _shared(content), _claim(migrations.model(content))
    if shared.model.code and shared.origin is None:
        trust.remember(claim, str(origin))


def _file(path: Path) -> Path:
    """A link that the user names is followed. One inside a folder is not."""
    return path / NAME if path.is_dir() else path.resolve()


def _shared(stored: dict[str, Any]) -> SharedModel:
    content = migrations.model(stored)
    model = MODELS[content["model"]["name"]](**content["model"])
    if content["extras"] and not model.code:
        raise ValueError("only a user's module has attributes to set")
    scaling = content["scaling"]
    arrays = {key: np.array(scaling[key]) for key in ("shift", "scale")}
    return SharedModel(
        model,
        content["state_dict"],
        Schema.from_plain(content["schema"]),
        Scaling(**scaling | arrays),
        trust.recall(_claim(content)) if model.code else None,
        status=content["status"],
        **{key: content[key] for key in _OF_MODULES},
    )


def _scene(state: dict[str, Any]) -> tuple[Scene, dict[int, Array]]:
    scene = Scene(**state["scene"] | {"points": state["scene"]["points"].numpy()})
    return scene, {epoch: z.numpy() for epoch, z in state["outputs"].items()}


def _claim(content: dict[str, Any]) -> str:
    return trust.claim(content["model"], content["mark"])


@cache
def _mark(origin: str) -> str:
    """Stands for `origin` in model.pt. Being random, it gives no path away and defies guessing."""
    return secrets.token_hex(16)
