"""How some layers are computed for a stack, where vmap's own way is slow, wrong or missing.

A rule takes the stack, the torch function that it stands in for, and that function's arguments.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from runner import torch_internals
from runner.parts.networks import layers
from runner.stacking.vmap import Rule, Vmapped, is_shared

Call = Callable[..., Any]

_NARROW = 16  # outputs, below which a product measures several times as fast when transposed


def _linear(stack: Vmapped, call: Call, x: Tensor, weight: Tensor, bias: Any = None) -> Any:
    if is_shared(weight) or weight.dim() != 2:
        return call(x, weight, bias)
    if is_shared(x) or stack.runs == 1:  # one product serves all the runs
        rows = x if is_shared(x) else stack.show(x).squeeze(0)
        z = layers.linear(rows, stack.joined(weight), stack.joined(bias))
        return stack.hide(z.unflatten(-1, (stack.runs, -1)), x.dim() - 1)
    if bias is None:
        return call(x, weight)
    rows = stack.show(x).reshape(stack.runs, -1, x.shape[-1])
    if len(weight) < _NARROW:
        z = torch.baddbmm(stack.show(bias).unsqueeze(2), stack.show(weight), rows.mT).mT
    else:
        z = torch.baddbmm(stack.show(bias).unsqueeze(1), rows, stack.show(weight).mT)
    return stack.hide(z.unflatten(1, x.shape[:-1]) if x.dim() > 1 else z.squeeze(1))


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
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    **options: Any,
) -> Any:
    """The joined statistics are views, so the call updates each run's own."""
    per_channel = map(stack.joined, (running_mean, running_var, weight, bias))
    return stack.unfold(call(stack.fold(x), *per_channel, **options))


def _group_norm(stack: Vmapped, call: Call, x: Tensor, groups: int, **options: Any) -> Any:
    options |= {key: stack.joined(options[key]) for key in ("weight", "bias")}
    return stack.unfold(call(stack.fold(x).contiguous(), groups * stack.runs, **options))


def _dropout(stack: Vmapped, call: Call, x: Tensor, p: float, training: bool, inplace: bool) -> Any:
    """A mask is drawn in the order of memory, so it is laid out as the lone module's would be."""
    if not training:
        return x
    order = next(stack.dropout_orders)
    ones = torch.ones([x.shape[axis] for axis in order], dtype=x.dtype, device=x.device)
    mask = call(ones, p).movedim(tuple(range(x.dim())), order)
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


def _attend(stack: Vmapped, call: Call, *arguments: Any, **options: Any) -> Any:
    """The fused kernels cannot be batched."""
    with sdpa_kernel(SDPBackend.MATH):
        return call(*arguments, **options)


def _never(stack: Vmapped, call: Call, *arguments: Any) -> bool:
    """A transformer asks whether it may pack its padded rows, which cannot be batched."""
    return False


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


RULES: dict[Any, Rule] = {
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
    functional.dropout: _dropout,
    Tensor.view: _view,
    functional.embedding: _embed,
    functional.scaled_dot_product_attention: _attend,
    functional.multi_head_attention_forward: _attend,
    **dict.fromkeys(torch_internals.MAY_PACK_ROWS, _never),
    functional.bilinear: _in_turn,
    functional.embedding_bag: _in_turn,
    **dict.fromkeys(torch_internals.WEIGHT_NORM, _in_turn),
    torch.lstm: _in_turn,
    torch.gru: _in_turn,
    torch.rnn_tanh: _in_turn,
    torch.rnn_relu: _in_turn,
}
