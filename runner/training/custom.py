"""Users' own modules and losses, behind the interfaces of the built-in ones."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from runner import limits
from runner.errors import UserError
from runner.training.losses import Loss
from runner.training.networks import Network

# A module and torch's global generator are shared state, so one thread uses them at a time.
EXCLUSIVE = threading.RLock()


class Module(Network):
    """An `nn.Module`. `theta` holds its trainable parameters, then its frozen ones and buffers.

    Where `vmap` accepts it, a stack shares each call. Otherwise every run trains alone.
    """

    users_code = True

    def __init__(self, build: Callable[[], nn.Module], outputs: int, x: Tensor) -> None:
        """`x` is a few rows to try the module on."""
        self.build, self.outputs, self.sample = build, outputs, x
        self.module = self._fresh(0)
        tensors = _tensors(self.module)
        self.shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self.dtypes = [tensor.dtype for tensor in tensors.values()]
        self.sizes = [tensor.numel() for tensor in tensors.values()]
        self.size = sum(self.sizes)
        self.learned = [tensor for tensor in tensors.values() if tensor.requires_grad]
        self.trainable = sum(tensor.numel() for tensor in self.learned)
        self.width = max(outputs, self.size // len(x))
        limits.PARAMETERS.check(self.size, "Use a smaller model.")
        if not self.trainable:
            raise UserError("model._target_: the module has no parameters to train. Add some.")
        self.stacks = self._vmap_works()

    def start(self, seed: int) -> Tensor:
        return self.join(_tensors(self._fresh(seed)))

    def join(self, parts: dict[str, Tensor]) -> Tensor:
        return torch.cat([parts[n].detach().flatten().to(self.sample.dtype) for n in self.shapes])

    def parts(self, theta: Tensor) -> dict[str, Tensor]:
        """Also takes a stack, (K, P)."""
        pieces = zip(self.shapes.items(), self.dtypes, theta.split(self.sizes, -1), strict=True)
        return {
            name: flat.view((*theta.shape[:-1], *shape)).to(dtype)
            for (name, shape), dtype, flat in pieces
        }

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        with EXCLUSIVE:
            if self.stacks and len(theta) > 1:
                self.module.train(torch.is_grad_enabled())
                return self._stacked(theta, x)
            return torch.cat([self._alone(run, x, training=False) for run in theta])

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        def back(z: Tensor, sources: list[Tensor]) -> tuple[Tensor, ...]:
            slope = loss.slope(z.detach().clone(), y).mul_(scale * loss.gain)
            return torch.autograd.grad(z, sources, slope, materialize_grads=True)

        if len(theta) > 1:
            leaf = theta.detach().requires_grad_()
            with torch.enable_grad():
                z = self.forward(leaf, x)
            return back(z, [leaf])[0][:, : self.trainable]
        with EXCLUSIVE, torch.enable_grad():
            z = self._alone(theta[0], x, training=True)
        slopes = back(z, self.learned)
        if self.size > self.trainable:  # keep what the call changed, such as running statistics
            kept = list(_tensors(self.module).values())[len(self.learned) :]
            theta[0, self.trainable :] = torch.cat([t.flatten().to(theta.dtype) for t in kept])
        return torch.cat([slope.flatten() for slope in slopes])[None]

    def _alone(self, theta: Tensor, x: Tensor, training: bool) -> Tensor:
        """One run through the module itself, whose tensors become views of `theta`."""
        for own, part in zip(
            _tensors(self.module).values(), self.parts(theta).values(), strict=True
        ):
            own.data = part
        if self.module.training != training:
            self.module.train(training)
        return self._shaped(self.module(_rows(x)), x.shape[-1])[None]

    def _stacked(self, theta: Tensor, x: Tensor) -> Tensor:
        def one(parts: dict[str, Tensor], rows: Tensor) -> Tensor:
            return self._shaped(functional_call(self.module, parts, rows), len(rows))

        return vmap(one, (0, 0 if x.dim() == 3 else None))(self.parts(theta), _rows(x))

    def _shaped(self, output: object, rows: int) -> Tensor:
        """(N,) or (C, N). A shape that would merely broadcast against the target is an error."""
        if not isinstance(output, Tensor):
            raise UserError(f"The model returned a {type(output).__name__}. Return one tensor.")
        shape = tuple(output.shape)
        if self.outputs == 1 and (shape in ((rows,), (rows, 1)) or (shape, rows) == ((), 1)):
            return output.reshape(rows)
        if shape == (rows, self.outputs) or (shape, rows) == ((self.outputs,), 1):
            return output.reshape(rows, -1).T
        needed = f"({rows},) or ({rows}, 1)" if self.outputs == 1 else (rows, self.outputs)
        raise UserError(
            f"The model returned shape {shape} for {rows} rows, but the target needs {needed}. "
            f"Give the last layer {self.outputs} output(s)."
        )

    def _fresh(self, seed: int) -> nn.Module:
        with EXCLUSIVE, torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            module = self.build()
            if not isinstance(module, nn.Module):
                raise UserError("model._target_ must give a torch.nn.Module. Subclass that.")
            module.to(self.sample.device, self.sample.dtype).eval()
            self._shaped(module(_rows(self.sample)), self.sample.shape[-1])  # sizes lazy layers too
        return module

    def ends_in_probabilities(self) -> bool:
        with EXCLUSIVE, torch.enable_grad():
            node = self._alone(self.start(0), self.sample, training=False).grad_fn
        while node and re.match("View|Reshape|(Un)?[Ss]queeze|Permute|Select|TBack", node.name()):
            node = node.next_functions[0][0]
        return node is not None and node.name().startswith(("Sigmoid", "Softmax"))

    def _vmap_works(self) -> bool:
        """Dropout and branching fail under `vmap`, and changes to buffers would be lost."""
        theta = self.start(0).repeat(2, 1)
        with EXCLUSIVE, torch.random.fork_rng([]), torch.no_grad():
            try:
                before = [buffer.clone() for buffer in self.module.buffers()]
                self.module.train()(_rows(self.sample))
                if not all(map(torch.equal, before, self.module.buffers())):
                    return False
                for training in (True, False):
                    self.module.train(training)
                    self._stacked(theta, self.sample)
            except Exception:
                return False
        return True


@dataclass
class FunctionLoss(Loss):
    """A function of (output, target) that returns the batch's mean loss, or a loss for each row.

    It sees the data's own units: (N,) and (N,), or for C classes (N, C) logits and (N,) classes.
    """

    function: Callable[[Tensor, Tensor], Tensor]
    y_shift: float
    y_scale: float
    power = 2
    stacks = True
    users_code = True

    def total(self, z: Tensor, y: Tensor) -> Tensor:
        y = y.expand_as(z)
        if z.dim() == 3:
            z, y = z.mT, y.argmax(-2)
        elif (self.y_shift, self.y_scale) != (0, 1):
            z, y = z * self.y_scale + self.y_shift, y * self.y_scale + self.y_shift
        if self.stacks and len(z) > 1:
            try:
                return vmap(self._one)(z, y)
            except RuntimeError:
                self.stacks = False  # it branches on values, so runs take turns
        return torch.stack([self._one(*run) for run in zip(z, y, strict=True)])

    def _one(self, z: Tensor, y: Tensor) -> Tensor:
        value = self.function(z, y)
        if not isinstance(value, Tensor) or value.numel() not in (1, len(y)):
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise UserError(
                f"The loss returned {found}. Return a tensor of one value, or one a row."
            )
        return value.mean() * (len(y) / self.y_scale**2)


def _rows(x: Tensor) -> Tensor:
    """Inputs as modules take them: rows first, no ones, and a copy that is theirs to change."""
    return x[..., :-1, :].mT.clone(memory_format=torch.contiguous_format)


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Trainable parameters first."""
    named = [*module.named_parameters(), *module.named_buffers()]
    return dict(sorted(named, key=lambda item: not item[1].requires_grad))
