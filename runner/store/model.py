"""model.pt, which predicts and is safe to share, and state.pt, which holds what is not."""

import secrets
import zlib
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner import usercode
from runner.analysis.result import Status
from runner.analysis.scene import Scene
from runner.data.encoding import Schema
from runner.data.scaling import Scaling
from runner.errors import UserError, command
from runner.parts import hidden_state
from runner.parts.models import MODELS, Model
from runner.parts.part import Own
from runner.store import files, migrations, trust
from runner.store.probes import Probe
from runner.tables.table import Array
from runner.training.state import State, Weights

NAME = "model.pt"
STATE = "state.pt"
_OF_MODULES = ("seed", "as_given", "extras", "probe", "frozen_file")
_SHARED_BYTES = 100_000  # of frozen tensors; fewer weigh less than a run's other files


@dataclass(frozen=True)
class SharedModel:
    """All of model.pt: a trained model and how to feed it, but no row of the data."""

    model: Model
    state_dict: dict[str, Any]  # for a linear model, in the data's own units
    schema: Schema
    scaling: Scaling
    origin: str | None  # where the user's module lies; None if the user has not approved it
    status: Status = field(default="finished", kw_only=True)
    # The rest serve a user's module.
    seed: int = field(default=0, kw_only=True)  # under which it was built
    as_given: bool = field(default=False, kw_only=True)  # whether it got the data untouched
    extras: Weights = field(default_factory=dict, kw_only=True)  # beyond its state_dict
    probe: Probe | None = field(default=None, kw_only=True)
    frozen_file: str | None = field(default=None, kw_only=True)  # has the rest of the state_dict

    def admit_code(self, path: Path) -> None:
        """Call this before building the model. It refuses code that the user has not approved."""
        if not isinstance(self.model, Own):
            return
        if self.origin is None:
            section = {"_target_": self.model.code, **self.model.options}
            raise trust.refusal(path, trust.named_by({"model": section}))
        usercode.search_in(Path.cwd())
        usercode.search_in(Path(self.origin))

    def write(self, path: Path) -> None:
        scaling = {key: value for key, value in vars(self.scaling).items() if key != "whitener"}
        keys = [each.name for each in fields(self.model) if each.name != "init"]
        content: dict[str, Any] = {
            "state_dict": self.state_dict,
            "status": self.status,
            "model": {key: getattr(self.model, key) for key in keys},
            **{key: getattr(self, key) for key in _OF_MODULES},
            "schema": self.schema.to_plain(),
            "scaling": {key: np.asarray(value).tolist() for key, value in scaling.items()},
            "mark": None,
        }
        if self.model.code and self.origin:
            content["mark"] = _mark(self.origin)
            trust.remember(_claim(content), self.origin)
        files.write_tensors(path, content)

    @classmethod
    def read(cls, path: Path) -> "SharedModel":
        """`path` is a run's folder, or the file itself under any name."""
        path = _file(path)
        content = files.read_tensors(path)
        with files.reading(path):
            return _shared(content)

    def whole(self, path: Path) -> "SharedModel":
        """With the frozen tensors, which a sweep keeps once. `path` is where this was read."""
        if self.frozen_file is None:
            return self
        folder = _file(path).absolute().parent
        places = (place / Path(self.frozen_file).name for place in (folder.parent, folder))
        found = next((place for place in places if place.exists()), None)
        if found is None:
            raise UserError(
                f"{path} needs its sweep's {self.frozen_file}. Put that beside it, or where the "
                f"sweep is, make a file that needs no other: {command('export', 'RUN', 'FILE.pt')}"
            )
        content = files.read_tensors(found)
        with files.reading(found):
            return replace(self, state_dict=content["tensors"] | self.state_dict, frozen_file=None)


@dataclass(frozen=True)
class StoredModel(SharedModel):
    """With state.pt: the rows that fit.png shows, and the state from which the run can go on."""

    scene: Scene | None
    outputs: dict[int, Array]  # the model's on the scene, by time; the last are the saved weights'
    training: State
    frozen: list[str] = field(default_factory=list, kw_only=True)  # entries that never changed

    def store(self, folder: Path, sweep: Path | None) -> None:
        scene = self.scene and vars(self.scene) | {"points": torch.from_numpy(self.scene.points)}
        content = {
            "scene": scene,
            "outputs": {time: torch.from_numpy(z) for time, z in self.outputs.items()},
            "training": self.training.to_plain(),
        }
        files.write_tensors(folder / STATE, content)
        (self._without_frozen(sweep) if sweep else self).write(folder / NAME)

    def _without_frozen(self, sweep: Path) -> SharedModel:
        frozen = {name: self.state_dict[name] for name in self.frozen}
        if sum(tensor.nbytes for tensor in frozen.values()) < _SHARED_BYTES:
            return self
        summaries = {name: hidden_state.summary(tensor) for name, tensor in frozen.items()}
        name = f"frozen-{zlib.crc32(repr(summaries).encode()):08x}.pt"
        if not (sweep / name).exists():
            files.write_tensors(sweep / name, {"tensors": frozen})
        own = {key: value for key, value in self.state_dict.items() if key not in frozen}
        return replace(self, state_dict=own, frozen_file=name)


def read_state(folder: Path) -> dict[str, Any]:
    """A run's training state, as stored."""
    return dict(_state_file(folder)["training"])


def read_scene(folder: Path) -> tuple[Scene | None, dict[int, Array]]:
    """A run's scene and its model's outputs there, without reading the model."""
    content = _state_file(folder)
    with files.reading(folder / STATE):
        scene = content["scene"]
        outputs = {time: z.numpy() for time, z in content["outputs"].items()}
        return scene and Scene(**scene | {"points": scene["points"].numpy()}), outputs


def approve(path: Path, origin: Path) -> None:
    """Let the model in `path` import its module, from `origin` unless its place is known."""
    content = files.read_tensors(_file(path))
    with files.reading(_file(path)):
        shared, claim = _shared(content), _claim(migrations.model(content))
    if shared.model.code and shared.origin is None:
        trust.remember(claim, str(origin))


def _state_file(folder: Path) -> dict[str, Any]:
    path = folder / STATE
    if not path.exists() and migrations.holds_state(files.read_tensors(folder / NAME)):
        path = folder / NAME
    content = files.read_tensors(path)
    with files.reading(path):
        return migrations.state(content)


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


def _claim(content: dict[str, Any]) -> str:
    return trust.claim(content["model"], content["mark"])


@cache
def _mark(origin: str) -> str:
    """Stands for `origin` in model.pt. It is random, so it reveals no path and cannot be forged."""
    return secrets.token_hex(16)
