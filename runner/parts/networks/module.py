"""A user's `nn.Module`, unchanged, as a function of a stack's parameters."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from runner import limits, usercode
from runner.errors import UserError
from runner.parts.loss import Loss
from runner.parts.networks import layers, probes
from runner.parts.networks.layout import Layout
from runner.parts.networks.network import Habits, Network
from runner.parts.networks.rehearsal import Rehearsal
from runner.parts.networks.rules import RULES
from runner.parts.networks.vmapped import vmapped
from runner.parts.part import Own

_LARGE_IMAGES = 2**17  # values in a batch's pass, from which their layout matters more than calls


class ModuleNetwork(Network):
    """`self.module` only lends its code. A run in a plain loop has a module of its own."""

    def __init__(self, part: Own, sample: Tensor, outputs: int, dtype: str) -> None:
        build = usercode.locate("model", part.target)
        sizes = {"in_features": math.prod(sample.shape[1:]), "out_features": outputs}
        options = {name: n for name, n in sizes.items() if name in usercode.parameters(build)}
        usercode.check_call("model", build, options | part.options)
        self.build = partial(build, **options | part.options)
        self.code, self.sample, self.outputs = part.target, sample, outputs
        self.dtype = self.precision = getattr(torch, dtype)
        self.vmaps = False  # until a rehearsal has shown that vmap gives the module's own numbers
        self.dropout_orders: list[tuple[int, ...]] = []
        self.seed = 0
        with usercode.seeded(0):
            self._lay_out(Layout.of(self.module))
            limits.PARAMETERS.check(self.size, "Use a smaller model.")
            with torch.no_grad(), probes.Effort(sample) as effort:
                self.call(self.module, sample)
        self.calls, self.reads_ids = effort.calls, effort.reads_ids
        self.width = max(outputs, effort.values // len(sample))
        self.products = effort.products // len(sample)
        if not self.trainable:
            raise UserError(f"{self.code} has no parameters to train. Add some.")

    def keep_exactly(self, attributes: bool) -> None:
        """Hold theta in float64, which keeps large counters, and add the numeric attributes."""
        self.dtype = torch.float64
        self._lay_out(Layout.of(self.module, attributes))

    def _lay_out(self, layout: Layout) -> None:
        self.layout, self.size, self.trainable = layout, layout.size, layout.trainable

    def new_module(self) -> nn.Module:
        module = self.build()
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.code} must give a torch.nn.Module. Subclass that.")
        if any(map(nn.parameter.is_lazy, module.parameters())):  # a first call sizes those
            modes = {layer: layer.training for layer in module.modules()}
            with torch.no_grad():
                kind = torch.float32 if self.sample.is_floating_point() else None
                module.eval()(self.sample.to("cpu", kind, copy=True))
            for layer, training in modes.items():
                layer.training = training
        return module.to(self.sample.device, self.precision).train()

    def for_seed(self, seed: int) -> "ModuleNetwork":
        """A module may draw plain attributes too, which theta does not hold."""
        network = copy.copy(self)
        network.seed = seed
        return network

    @cached_property
    def module(self) -> nn.Module:
        with usercode.seeded(self.seed), torch.inference_mode(False):
            return self.new_module().eval()

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own module, since not every module can be pickled."""
        return {name: value for name, value in vars(self).items() if name != "module"}

    def start(self) -> Tensor:
        return self.read(self.new_module())

    def read(self, module: nn.Module) -> Tensor:
        return self.layout.read(module, self.dtype)

    def write(self, theta: Tensor, module: nn.Module) -> None:
        self.layout.write(theta, module)

    def views(self, theta: Tensor) -> dict[str, Tensor]:
        return self.layout.views(theta)

    def state_dict(self, theta: Tensor) -> dict[str, Tensor]:
        self.write(theta, self.module)
        entries = self.module.state_dict().items()
        return {k: v.cpu().clone() if isinstance(v, Tensor) else v for k, v in entries}

    def extras(self, theta: Tensor) -> dict[str, Tensor]:
        stored = self.module.state_dict()
        return {k: v.cpu().clone() for k, v in self.views(theta).items() if k not in stored}

    def call(self, module: nn.Module, x: Tensor) -> Tensor:
        """A shape that would merely broadcast against the target is an error."""
        return self._shaped(module(x.clone()), len(x))  # the copy is the module's to change

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        self._set_mode(training=False)
        if self.vmaps:
            return self._outputs(self._tensors(theta), x)

        def of_one_run(numbers: Tensor) -> Tensor:
            self.write(numbers, self.module)
            return self.call(self.module, x)

        return torch.stack(usercode.with_same_draws(of_one_run, zip(theta)))

    def gradient(self, theta: Tensor, x: Tensor, y: Tensor, loss: Loss, scale: float) -> Tensor:
        self._set_mode(training=True)
        tensors = self._tensors(theta)
        leaves = [tensors[name].requires_grad_() for name in self.layout.learned]
        with torch.enable_grad():
            z = self._outputs(tensors, x)
            slope = loss.slope(z.detach().clone(memory_format=torch.contiguous_format), y)
            # This has the loss's gradient. Handing autograd the slope would make it import SymPy.
            stand_in = (z * slope.mul_(scale * loss.gain)).sum()
        gradients = torch.autograd.grad(stand_in, leaves, materialize_grads=True)
        if self.layout.others:  # keep what the call changed, such as running statistics
            theta[:, self.trainable :] = self._flat([tensors[name] for name in self.layout.others])
        return self._flat(gradients)

    def rehearse(self, loss: Loss, x: Tensor, y: Tensor) -> Habits:
        with usercode.borrowed_generators():
            habits = Rehearsal(self, loss, x, y, adjusted=self).habits()
            module = self.new_module()
            # What two rows more add. The rest are parameters.
            more, fewer = (probes.kept_values(partial(self.call, module, x[n:])) for n in (0, 2))
        self.width = max(self.width, (more - fewer) // 2)
        return habits

    def output_range(self) -> tuple[float, float]:
        with usercode.seeded(0):
            return probes.output_range(self.forward, self.start(), self.trainable, self.sample)

    def _tensors(self, theta: Tensor) -> dict[str, Tensor]:
        """Each (K, ...). Those that are not learned are copies, as a call may change them."""
        tensors = self.layout.views(theta.detach())
        for name, dtype in self.layout.others.items():
            tensors[name] = tensors[name].to(dtype, copy=True).contiguous()
        return tensors

    def _outputs(self, tensors: dict[str, Tensor], x: Tensor) -> Tensor:
        """Afterwards `tensors` holds those that are not learned as the call left them."""
        runs, x = len(tensors[self.layout.learned[0]]), x.clone()
        # On a GPU, a module by itself would draw other dropout masks than in a stack.
        if runs == 1 and x.is_cpu and not self._gains_from_rules(len(x)):
            own = {name: tensor.squeeze(0) for name, tensor in tensors.items()}
            with self.layout.placed(own, self.module):
                z = self._shaped(self.module(x), len(x))
            tensors |= {name: own[name][None] for name in self.layout.others}
            return z[None]
        with vmapped(runs, RULES, self.dropout_orders) as stack:
            own = {name: stack.hide(tensor) for name, tensor in tensors.items()}
            x = stack.hide(x) if x.dim() > self.sample.dim() else x
            with self.layout.placed(own, self.module), stack:
                output = self.module(x)
            tensors |= {name: stack.show(own[name]) for name in self.layout.others}
            return stack.show(self._shaped(output, len(x)))

    def _gains_from_rules(self, rows: int) -> bool:
        """By itself. Otherwise it is quicker without vmap."""
        large_images = self.sample.dim() == 4 and rows * self.width > _LARGE_IMAGES
        return large_images or rows * self.products > layers.ONEDNN_LAYER

    def _flat(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([t.detach().reshape(len(t), -1) for t in tensors], 1).to(self.dtype)

    def _set_mode(self, training: bool) -> None:
        if self.module.training != training:
            self.module.train(training)

    def _shaped(self, output: object, rows: int) -> Tensor:
        if not isinstance(output, Tensor):
            raise UserError(f"The model returned a {type(output).__name__}. Return one tensor.")
        shape = tuple(output.shape)
        squeezed = rows == 1 and output.numel() == self.outputs
        if self.outputs == 1 and (shape in ((rows,), (rows, 1)) or squeezed):
            return output.reshape(rows)
        if shape == (rows, self.outputs) or squeezed:
            return output.reshape(rows, -1).T
        needed = f"({rows},) or ({rows}, 1)" if self.outputs == 1 else (rows, self.outputs)
        raise UserError(
            f"The model returned shape {shape} for {rows} rows, but the target needs {needed}. "
            f"Give the last layer {self.outputs} output(s)."
        )
