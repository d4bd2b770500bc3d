"""Brings what an older format stored up to date, in memory. No other module knows older formats.

Each file states its own format, as a resumed folder holds files of several. Each function takes a
file's content in any format, and returns it as the present one would have it.
"""

from typing import Any

Content = dict[str, Any]

_FORMAT_1_DIVERGED = 1  # the value of `stop` in a format 1 training state


def plan(content: Content) -> Content:
    if content["format"] == 1 and "jobs" in content:
        return content | {"runs": content["jobs"]}
    return content


def result(content: Content) -> Content:
    return content


def model(content: Content) -> Content:
    """model.pt. In format 1 it held its origin, where it now holds a mark, and had no status."""
    if content["format"] == 1:
        diverged = content["training"]["stop"] == _FORMAT_1_DIVERGED
        status = "diverged" if diverged else "finished"
        return content | {"mark": content["origin"], "status": status}
    return content


def holds_state(model_content: Content) -> bool:
    """Whether this model.pt also holds what state.pt does now."""
    return bool(model_content["format"] == 1)


def state(content: Content) -> Content:
    """state.pt, or a model.pt that `holds_state`."""
    return content


def checkpoint(content: Content) -> Content:
    return content
