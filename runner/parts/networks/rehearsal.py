"""Tries a user's module both ways, by itself and under vmap, before it is trusted to a stack."""

import warnings
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from runner import usercode
from runner.errors import UserError
from runner.parts import hidden_state
from runner.parts.loss import Loss
from runner.parts.networks import probes
from runner.parts.networks.layout import Layout
from runner.parts.networks.network import Habits, Network

_NUDGE = 0.01  # of the parameters, so that a layer that starts at 0 hides no gradient
_AGREEMENT = 1e-3  # relative; rounding is far below it, and a real difference far above


class Rehearsed(Protocol):
    """What a rehearsal sets on a module's network."""

    layout: Layout
    vmaps: bool
    dropout_orders: list[tuple[int, ...]]

    def keep_exactly(self, attributes: bool) -> None: ...


@dataclass
class Rehearsal:
    network: Network
    loss: Loss
    x: Tensor
    y: Tensor
    adjusted: Rehearsed

    def habits(self) -> Habits:
        module, other = self._built(seed=0), self._built(seed=1)
        state = hidden_state.of(module)
        differs_by_seed = state != hidden_state.of(other)
        theta = self.network.read(module)
        theta[: self.network.trainable] += _NUDGE * torch.randn(self.network.trainable).to(theta)
        self.network.write(theta, module)

        start = usercode.draws()
        conduct = probes.Conduct()
        self._backward(module, len(self.x), conduct)
        self.adjusted.dropout_orders = conduct.dropout_orders
        draws = usercode.has_drawn_since(start)
        changed = hidden_state.changes(state, hidden_state.of(module))
        reason = self._cannot_stack(module, changed)
        outside_torch = usercode.has_drawn_since(start, in_torch=False)
        if outside_torch or (draws and conduct.reads_values):
            reason = reason or "may take another path at random"
        if conduct.hooks_slopes:
            reason = reason or "puts a hook on a tensor that it computes"
        if reason is None:
            usercode.set_draws(start)
            reason = self._differs_under_vmap(module, theta)
        if reason:
            self.adjusted.vmaps = False
            self.adjusted.keep_exactly(attributes=bool(changed))
        if changed:
            self._refuse_what_cannot_be_stored(module, changed)
        reason = reason and f"{self.network.code} {reason}"
        return Habits(draws, draws or differs_by_seed, reason, self._least_rows(other))

    def _built(self, seed: int) -> nn.Module:
        usercode.reseed(seed)
        return self.network.new_module()

    def _backward(self, module: nn.Module, rows: int, conduct: probes.Conduct) -> None:
        with torch.enable_grad():
            with conduct:
                z = self.network.call(module, self.x[:rows])
            self.loss.total(z[None], self.y[..., :rows]).sum().backward()

    def _cannot_stack(self, module: nn.Module, changed: list[str]) -> str | None:
        """Reasons that a comparison on a few rows could miss."""
        if changed:
            return f"keeps state in {changed[0]}"
        for name, parameter in module.named_parameters():
            if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
                return f"has a hook on {name}"
            if parameter.requires_grad and parameter.grad is None:
                return f"gives {name} no gradient"
        for name, layer in module.named_modules():
            if layer._backward_hooks or layer._backward_pre_hooks:
                return f"has a hook on {name or 'its backward pass'}"
        for name, buffer in module.named_buffers():
            if not torch.equal(buffer.to(self.network.dtype).to(buffer.dtype), buffer):
                return f"has numbers in {name} that a float cannot hold"
        return None

    @torch.no_grad()
    def _differs_under_vmap(self, module: nn.Module, theta: Tensor) -> str | None:
        """`module` has taken a gradient at `theta`, from the same random draws."""
        network, stack = self.network, theta.repeat(2, 1)
        stack[0, : network.trainable] *= 1 + _NUDGE  # so that runs which mix would show
        self.adjusted.vmaps = True
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")
                gradient = network.gradient(stack, self.x, self.y, self.loss, 1.0)[1]
                usercode.reseed(0)
                z = network.forward(stack, self.x)[1]
        except Exception:
            return "uses something that torch.vmap cannot batch, such as a branch on a value"
        slopes = [p.grad.to_dense().flatten() for p in module.parameters() if p.grad is not None]
        pairs = [
            (gradient, torch.cat(slopes)),
            (stack[1], network.read(module)),
            (z, self._evaluated(module)),
        ]
        return None if all(_agree(*pair) for pair in pairs) else "gives other numbers under vmap"

    @torch.no_grad()
    def _refuse_what_cannot_be_stored(self, module: nn.Module, changed: list[str]) -> None:
        """A fresh module with the stored numbers must give what the trained one gives."""
        theta = self.network.read(module)
        try:
            usercode.reseed(0)
            rebuilt = self.network.forward(theta[None], self.x)[0]
        except (AttributeError, TypeError):
            rebuilt = None  # it needs an attribute that only training sets
        if rebuilt is None or not _agree(rebuilt, self._evaluated(module)):
            unstored = [name for name in changed if name not in self.adjusted.layout.shapes]
            raise UserError(
                f"{self.network.code} predicts from {(unstored or changed)[0]}, which changes in "
                "training and cannot be stored. Keep it in a buffer, with register_buffer."
            )

    def _evaluated(self, module: nn.Module) -> Tensor:
        usercode.reseed(0)
        return self.network.call(module.eval(), self.x)

    def _least_rows(self, module: nn.Module) -> int:
        """Batch norm cannot train on a single row."""
        try:
            with warnings.catch_warnings(action="ignore"):
                self._backward(module, 1, probes.Conduct())
        except Exception:
            return 2
        return 1


def _agree(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).norm() <= _AGREEMENT * expected.norm())
