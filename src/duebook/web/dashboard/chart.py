"""Layout of the load chart. x is in percent and y in pixels, so that text does not scale with the viewport."""

import datetime as dt
import math

from msgspec import Struct

from duebook.monitoring.results import Hour, Load

_TOP_PIXELS, _BASELINE_PIXELS = 22, 162
_MAX_LIMIT_TO_PEAK_RATIO = 4  # a higher rate limit is not drawn, because it would flatten the bars


class Bar(Struct):
    hour: Hour
    x: float
    sent_height: float
    upcoming_height: float
    exceeds_limit: bool


class AxisTick(Struct):
    position: float
    label: str


class Chart(Struct):
    load: Load
    bars: list[Bar]
    bar_width: float
    y_ticks: list[AxisTick]
    x_ticks: list[AxisTick]
    now_x: float
    limit_y: float | None
    peak_count: int
    top: int = _TOP_PIXELS
    baseline: int = _BASELINE_PIXELS


def build_chart(load: Load, now: dt.datetime) -> Chart:
    hours, limit = load.hours, load.limit_per_hour or math.inf
    peak_count, hour_width = max(hour.sent + hour.coming for hour in hours), 100 / len(hours)
    show_limit = limit <= peak_count * _MAX_LIMIT_TO_PEAK_RATIO
    axis_max = _round_axis_max(max(peak_count, limit * 1.1 if show_limit else 0, 2))

    def to_x(hour_offset: float) -> float:
        return round(hour_offset * hour_width, 2)

    def to_height(count: float) -> float:
        return round(max(2, count / axis_max * (_BASELINE_PIXELS - _TOP_PIXELS)), 1) if count else 0

    return Chart(
        load,
        bars=[
            Bar(hour, to_x(index + 0.12), to_height(hour.sent), to_height(hour.coming), hour.coming > limit)
            for index, hour in enumerate(hours)
        ],
        bar_width=to_x(0.76),
        y_ticks=[AxisTick(_BASELINE_PIXELS - to_height(count), f"{count:,}") for count in (0, axis_max // 2, axis_max)],
        x_ticks=[
            AxisTick(to_x(index), hour.starts_at.strftime("%H:%M" if hour.starts_at.hour else "%a %d"))
            for index, hour in enumerate(hours[1:-1], start=1)
            if hour.starts_at.hour % 6 == 0
        ],
        now_x=to_x((now - hours[0].starts_at) / dt.timedelta(hours=1)),
        limit_y=_BASELINE_PIXELS - to_height(limit) if show_limit else None,
        peak_count=peak_count,
    )


def _round_axis_max(count: float) -> int:
    """Round `count` up to a multiple of an even step, so that the middle tick is an integer."""
    step = max(2, 10 ** int(math.log10(count)) // 5)
    return math.ceil(count / step) * int(step)
