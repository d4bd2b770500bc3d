"""How some layers are computed for a stack, where vmap's own way is slow, wrong or missing.

A rule takes the stack, the torch function that it stands in for, and that function's arguments.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from runner import torch_internals
from runner.parts.networks import layers
from runner.sources.nested import tensors_in
from runner.stacking import attention
from runner.stacking.lstm import lstm
from runner.stacking.vmap import Rule, Rules, Vmapped, is_shared

Call = Callable[..., Any]

_NARROW = 16  # outputs, below which a product measures several times as fast when transposed
_RUNS_PER_POSITION = 2  # of a sequence, from which a call for each position beats one for each run


def _linear(stack: Vmapped, call: Call, x: Tensor, weight: Tensor, bias: Any = None) -> Any:
    if is_shared(weight) or weight.dim() != 2:
        return call(x, weight, bias)
    if is_shared(x):  # one product serves all the runs
        z = layers.linear(x, stack.joined(weight), stack.joined(bias))
        return stack.hide(z.unflatten(-1, (stack.runs, -1)), x.dim() - 1)
    if bias is None:
        return call(x, weight)
    rows = stack.show(x).reshape(stack.runs, -1, x.shape[-1])
    if len(weight) < _NARROW:
        z = torch.baddbmm(stack.show(bias).unsqueeze(2), stack.show(weight), rows.mT).mT
    else:
        z = torch.baddbmm(stack.show(bias).unsqueeze(1), rows, stack.show(weight).mT)
    return stack.hide(z.unflatten(1, x.shape[:-1]) if x.dim() > 1 else z.squeeze(1))


def _linear_once(stack: Vmapped, call: Call, x: Tensor, weight: Tensor, bias: Any = None) -> Any:
    return layers.linear(x, weight, bias)


def _convolve_once(stack: Vmapped, call: Call, x: Tensor, *more: Any, **options: Any) -> Any:
    """With the channels last in memory, which the layers after it then keep to."""
    return call(x.to(memory_format=torch.channels_last) if x.dim() == 4 else x, *more, **options)


def _convolve(
    stack: Vmapped,
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if x.dim() != 4:
        return call(x, weight, bias, stride, padding, dilation, groups)
    if not (is_shared(x) and groups == 1):
        x, groups = stack.fold(x), groups * stack.runs
    # Unlike `contiguous`, this marks even a single channel as last, so the output follows suit.
    weight = stack.joined(weight).to(memory_format=torch.channels_last)
    return stack.unfold(call(x, weight, stack.joined(bias), stride, padding, dilation, groups))


def _pool(stack: Vmapped, call: Call, x: Tensor, *sizes: Any, **options: Any) -> Any:
    if x.dim() != 4 or is_shared(x):
        return call(x, *sizes, **options)
    return stack.unfold(call(stack.fold(x), *sizes, **options))


def _batch_norm(
    stack: Vmapped,
    call: Call,
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    **options: Any,
) -> Any:
    """The joined statistics are views, so the call updates each run's own."""
    if all(map(is_shared, tensors_in([x, weight, bias]))):  # frozen, but for its statistics
        means, variances = statistics = stack.show(running_mean), stack.show(running_var)
        if all((values == values[0]).all() for values in statistics):
            found = call(x, means[0], variances[0], weight, bias, **options)
            means[1:], variances[1:] = means[0], variances[0]
            return found
    per_channel = map(stack.joined, (running_mean, running_var, weight, bias))
    return stack.unfold(call(stack.fold(x), *per_channel, **options))


def _group_norm(stack: Vmapped, call: Call, x: Tensor, groups: int, **options: Any) -> Any:
    options |= {key: stack.joined(options[key]) for key in ("weight", "bias")}
    return stack.unfold(call(stack.fold(x).contiguous(), groups * stack.runs, **options))


def _dropout(stack: Vmapped, call: Call, x: Tensor, p: float, training: bool, inplace: bool) -> Any:
    if not (training and p):
        return x
    mask = stack.masks.for_dropout(x, p)
    return x.mul_(mask) if inplace else x * mask


def _view(stack: Vmapped, call: Call, x: Tensor, *shape: Any, **options: Any) -> Any:
    """A stack's layout in memory is not the one that the module's author counted on."""
    is_shape = shape and not isinstance(shape[0], torch.dtype)
    return x.reshape(*shape) if is_shape else call(x, *shape, **options)


def _embed(stack: Vmapped, call: Call, ids: Tensor, weight: Tensor, **options: Any) -> Any:
    """vmap joins the runs' tables end to end, and then spares only the first one's padding row."""
    if is_shared(weight):
        return call(ids, weight, **options)
    if not is_shared(ids) or options["max_norm"]:
        return _in_turn(stack, call, ids, weight, **options)
    found = call(ids, stack.show(weight, 1).flatten(1), **options)
    return stack.hide(found.unflatten(-1, (stack.runs, -1)), ids.dim())


def _over_classes(stack: Vmapped, call: Call, z: Tensor, target: Tensor, **options: Any) -> Any:
    """The runs' rows go end to end. A mean then weighs each row as torch does."""
    reduction, weight = options.pop("reduction"), options["weight"]
    joined = stack.joined(z), stack.joined(target)
    each = call(*joined, reduction="none", **options)
    each = stack.hide(each.unflatten(0, (stack.runs, -1)))
    if reduction != "mean":
        return each.sum() if reduction == "sum" else each
    if target.is_floating_point():
        return each.mean()
    counts = target != options["ignore_index"]
    return each.sum() / (counts if weight is None else counts * weight[target * counts]).sum()


def _recur(stack: Vmapped, call: Call, x: Tensor, start: Any, weights: Any, *more: Any) -> Any:
    if isinstance(more[0], bool):  # or else the sequences are packed
        has_biases, depth, dropout, _, bidirectional, batch_first = more
        is_short = stack.runs >= _RUNS_PER_POSITION * x.shape[1 if batch_first else 0]
        if is_short and x.is_cpu and not dropout:
            if call is not torch.lstm:
                own = stack.hide(stack.show(start))  # it is added to in place
                return torch_internals.written_out(call, x, own, weights, *more)
            if has_biases and start[0].shape == start[1].shape:  # unless it has projections
                return lstm(stack, x, start, weights, depth, 1 + bidirectional, batch_first)
    return _in_turn(stack, call, x, start, weights, *more)


def _in_turn(stack: Vmapped, call: Call, *arguments: Any, **options: Any) -> Any:
    """One run after another. The runs still share the rest of the step."""

    def of_each_run(value: Any) -> Any:
        if isinstance(value, Tensor) and not is_shared(value):
            return stack.show(value).unbind()
        if isinstance(value, list | tuple) and value:
            return list(zip(*map(of_each_run, value), strict=True))
        return [value] * stack.runs

    start, found = torch.get_rng_state(), []
    for own in of_each_run(arguments):
        torch.set_rng_state(start)  # each draws the same dropout masks
        found.append(call(*own, **options))
    if isinstance(found[0], Tensor):
        return stack.hide(torch.stack(found))
    return tuple(stack.hide(torch.stack(parts)) for parts in zip(*found, strict=True))


_SHARED: dict[Any, Rule] = {
    functional.linear: _linear_once,
    functional.conv2d: _convolve_once,
    functional.dropout: _dropout,
    Tensor.view: _view,
    functional.scaled_dot_product_attention: attention.attend,
    functional.multi_head_attention_forward: attention.attend_with_heads,
}
_OWN: dict[Any, Rule] = {
    functional.linear: _linear,
    functional.cross_entropy: _over_classes,
    functional.nll_loss: _over_classes,
    functional.conv2d: _convolve,
    functional.max_pool2d: _pool,
    functional.avg_pool2d: _pool,
    functional.adaptive_avg_pool2d: _pool,
    functional.adaptive_max_pool2d: _pool,
    functional.batch_norm: _batch_norm,
    functional.group_norm: _group_norm,
    functional.embedding: _embed,
    functional.bilinear: _in_turn,
    functional.embedding_bag: _in_turn,
    torch_internals.WEIGHT_NORM: _in_turn,
    **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), _recur),
}
RULES = Rules(_OWN, _SHARED)
