"""Says what a trend shows, and which runs would test or mend it."""

from runner.analysis.trend import LEAST_POINTS, Law, Point, Trend
from runner.analysis.valley import Valley
from runner.analysis.values import RATE, show
from runner.errors import listing

_STEP = 3  # between the rates of a test, and past an edge
_MOST_NAMED = 6


def about(valley: Valley) -> str:
    """To follow a value's best score."""
    if valley.edge == "both":
        return "the lowest and the highest rate do as well"
    if valley.edge:
        return f"best at the {valley.edge} rate tried"
    if brief(valley.low) == brief(valley.high):
        return f"best near {brief(valley.rate)}"
    return f"best near {brief(valley.rate)}, as good from {_span(valley.low, valley.high)}"


def sentences(trend: Trend) -> list[str]:
    if trend.law is None:
        return [*_check(trend), why_none(trend)]
    lines = [_law(trend, trend.law), *_check(trend)]
    if left_out := _left_out(trend):
        lines.append(f"That leaves out some values: {left_out}.")
    if size := trend.next_size:
        rate, interval = brief(trend.law.rate(size)), _span(*trend.law.rates(size))
        value = show(trend.sizes.value(size))
        lines.append(f"For {trend.key}={value}, expect a best rate of {rate} ({interval}).")
    return lines


def why_none(trend: Trend) -> str:
    opening = f"No trend of the best rate with {trend.key} can be given"
    if trend.fit and not trend.fit.is_supported:
        low, high = trend.fit.exponents
        return (
            f"{opening}: powers from {low:.2f} to {high:.2f} all fit. "
            "More repeats, or values further apart, would narrow that."
        )
    if len(trend.points) < LEAST_POINTS:
        return f"{opening}: that takes {LEAST_POINTS} values."
    return f"{opening}: {_left_out(trend)}."


def next_runs(trend: Trend) -> list[list[str]]:
    """For each `extend --only`, its values: rates past an edge, and three at the next size."""
    past_edges: dict[tuple[str, ...], list[Point]] = {}
    for point in trend.points:
        edge = point.valley and point.valley.edge
        if edge in ("lowest", "highest"):
            end, step = (
                (point.rates[0], 1 / _STEP) if edge == "lowest" else (point.rates[-1], _STEP)
            )
            rates = tuple(brief(rate) for rate in sorted([end * step, end * step**2]))
            past_edges.setdefault(rates, []).append(point)
    wanted = {rates: [point.value for point in points] for rates, points in past_edges.items()}
    if trend.law and trend.next_size and (trend.points[-1].is_located or not wanted):
        rate = trend.law.rate(trend.next_size)
        rates = tuple(brief(rate * factor) for factor in (1 / _STEP, 1, _STEP))
        wanted.setdefault(rates, []).append(trend.sizes.value(trend.next_size))
    return [
        [f"{trend.key}={','.join(map(_exact, values))}", f"{RATE}={','.join(rates)}"]
        for rates, values in wanted.items()
    ]


def brief(rate: float) -> str:
    return show(float(f"{rate:.2g}"))


def _exact(value: object) -> str:
    return str(value).replace(" ", "")


def _span(low: float, high: float) -> str:
    return f"{brief(low)} to {brief(high)}"


def _law(trend: Trend, law: Law) -> str:
    low, high = law.exponents
    power = f"a power of {law.exponent:.2f}, with a 95% interval of {low:.2f} to {high:.2f}"
    if low <= 0 <= high:
        return f"The best rate shows no clear change with {trend.key} ({power})."
    way = "falls" if law.exponent < 0 else "rises"
    doubling = f"doubling that multiplies it by {2**law.exponent:.2f}"
    return f"The best rate {way} with {trend.key}: {doubling} ({power})."


def _check(trend: Trend) -> list[str]:
    if (check := trend.check) is None:
        return []
    predicted = f"{brief(check.rate)} for {show(check.value)}"
    opening = f"Fitted to the smaller ones alone, the trend predicted {predicted}"
    if check.held:
        return [f"{opening}, and that held: no rate tried there does clearly better."]
    valley = trend.points[-1].valley
    assert valley
    way = "lower" if valley.rate < check.rate else "higher"
    return [f"{opening}, and that did not hold: a {way} rate does better there."]


def _left_out(trend: Trend) -> str:
    values: dict[str, list[str]] = {}
    for point in trend.points:
        if point.pruned:
            reason = "sweep.prune let too few rates finish"
        elif point.valley is None:
            reason = "too few rates have a score"
        elif point.valley.edge == "both":
            reason = "the rate makes no clear difference"
        elif point.valley.edge:
            reason = f"the best rate may lie beyond the {point.valley.edge} tried"
        else:
            continue
        values.setdefault(reason, []).append(show(point.value))
    return "; ".join(f"at {listing(each, _MOST_NAMED)} {why}" for why, each in values.items())
