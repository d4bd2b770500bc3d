"""model.pt: a trained model, how to feed it, a picture's worth of its fit, and its state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.analysis.scene import Scene
from runner.config.schema import ModelConfig
from runner.data.encoding import Schema
from runner.data.scaling import Scaling
from runner.store import files
from runner.tables.table import Array

NAME = "model.pt"
_MODEL_KEYS = ("name", "hidden", "activation", "target", "options")


@dataclass(frozen=True)
class StoredModel:
    model: ModelConfig
    state_dict: dict[str, Tensor]  # for a linear model, in the data's own units
    schema: Schema
    scaling: Scaling
    origin: str
    scene: Scene
    outputs: dict[
        int, Array
    ]  # the model's, on the scene, by epoch; the last are the saved weights'
    training: dict[str, Any]  # the run's `State`

    def write(self, folder: Path) -> None:
        scaling = vars(self.scaling)
        content = {
            "state_dict": self.state_dict,
            "model": {key: getattr(self.model, key) for key in _MODEL_KEYS},
            "schema": self.schema.to_plain(),
            "scaling": {
                key: np.asarray(scaling[key]).tolist() for key in scaling if key != "whitener"
            },
            "origin": self.origin,
            "scene": vars(self.scene) | {"points": torch.from_numpy(self.scene.points)},
            "outputs": {epoch: torch.from_numpy(z) for epoch, z in self.outputs.items()},
            "training": self.training,
        }
        files.write_tensors(folder / NAME, content)

    @classmethod
    def read(cls, folder: Path) -> "StoredModel":
        content = files.read_tensors(folder / NAME)
        with files.reading(folder / NAME):
            schema, scaling, scene = content["schema"], content["scaling"], content["scene"]
            return cls(
                ModelConfig(**content["model"]),
                content["state_dict"],
                Schema.from_plain(schema),
                Scaling(**scaling | {key: np.array(scaling[key]) for key in ("shift", "scale")}),
                content["origin"],
                Scene(**scene | {"points": scene["points"].numpy()}),
                {epoch: z.numpy() for epoch, z in content["outputs"].items()},
                content["training"],
            )
