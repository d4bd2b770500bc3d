"""The rules for attention, whose fused kernels vmap cannot batch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runner import torch_internals
from runner.stacking.vmap import Vmapped, is_shared

Call = Callable[..., Any]


def attend(
    stack: Vmapped,
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """`scaled_dot_product_attention`. The runs' rows go end to end through the fused kernel."""
    if dropout_p:
        if is_causal:
            shape = query.shape[-2], key.shape[-2]
            attn_mask = torch.ones(shape, dtype=torch.bool, device=query.device).tril()
        return _with_dropout(stack, query, key, value, attn_mask, dropout_p, **options)
    masks = [] if attn_mask is None else [attn_mask]
    if all(map(is_shared, (query, key, value, *masks))):
        return call(query, key, value, *masks, is_causal=is_causal, **options)
    masks = [mask.expand(*query.shape[:-1], key.shape[-2]) for mask in masks]
    joined = (stack.show(tensor).flatten(0, -4) for tensor in (query, key, value, *masks))
    found = call(*joined, is_causal=is_causal, **options)
    return stack.hide(found.reshape(stack.runs, *query.shape[:-1], -1))


def _with_dropout(
    stack: Vmapped,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    p: float,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Written out, so that the runs can share what dropout draws."""
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, -math.inf).to(scores.dtype)
        sees_nothing = mask.isneginf().all(-1, keepdim=True)  # torch answers such a query with 0
        scores = scores + mask.masked_fill(sees_nothing, 0)
    kept = stack.masks.next(scores, p, order=tuple(range(scores.dim())))
    found = (scores.softmax(-1) * kept) @ value
    return found if mask is None else found * ~sees_nothing


def attend_with_heads(stack: Vmapped, call: Call, *arguments: Any, **options: Any) -> Any:
    """`multi_head_attention_forward`, with the rules in force for the calls within it."""
    with stack:
        return torch_internals.opened(call)(*arguments, **options)
