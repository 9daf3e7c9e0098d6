"""Cutting time into the periods that become snapshots."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import count, islice, takewhile

import numpy as np

from lightning_graphtrust.errors import GraphTrustError, require

_MOST_PERIODS = 5000
_CALENDAR = re.compile(r"([1-9]\d*)? *(second|minute|hour|day|week|month|year)s?", re.IGNORECASE)
_DIGITS = 9  # Without rounding, 0.1 + 2 * 0.1 would lie after the time 0.3.

Step = float | tuple[int, str]  # In the times' own unit, or a number of calendar units.


@dataclass(frozen=True)
class Periods:
    """Period k holds the times from ``starts[k - 1]`` up to, but without, ``starts[k]``. The outer two are open."""

    starts: np.ndarray
    val_from: float
    test_from: float

    def __len__(self) -> int:
        return len(self.starts) + 1

    def of(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, times, side="right")

    def parts(self) -> np.ndarray:
        """For each period, 0 for training, 1 for validation or 2 for testing."""
        return np.searchsorted([self.val_from, self.test_from], np.append(-np.inf, self.starts), side="right")


def cut_periods(
    span: tuple[float, float], val_from: float, test_from: float, step: Step | None, train_periods: int | None
) -> Periods:
    """Steps are counted from the two given times, so that no record moves the cuts for another."""
    starts = {val_from, test_from}
    if step is not None:
        earlier = _walk(val_from, step, -1)
        if train_periods is None:
            starts.update(takewhile(lambda time: time > span[0], earlier))
        else:
            starts.update(islice(earlier, train_periods - 1))
        starts.update(takewhile(lambda time: time < test_from, _walk(val_from, step, 1)))
        starts.update(takewhile(lambda time: time <= span[1], _walk(test_from, step, 1)))
    return Periods(np.array(sorted(starts)), val_from, test_from)


def default_starts(times: np.ndarray, val_fraction: float, test_fraction: float) -> tuple[float, float]:
    """The times that come closest to leaving these shares of ``times`` to validation and testing."""
    distinct, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    needed = 3 if val_fraction else 2
    require(
        len(distinct) >= needed,
        f"There are only {len(distinct)} different times, too few to split by. Set val_from and test_from.",
    )
    later = counts[::-1].cumsum()[::-1] / counts.sum()
    test = max(int(np.abs(later - test_fraction).argmin()), needed - 1)
    val = int(np.abs(later - val_fraction - test_fraction).argmin().clip(1, test - 1)) if val_fraction else test
    return float(distinct[val]), float(distinct[test])


def read_step(value: float | str) -> Step:
    if calendar := _CALENDAR.fullmatch(str(value).strip()):
        return int(calendar[1] or 1), f"{calendar[2].lower()}s"
    number = _number(value)
    require(
        number is not None and 0 < number < np.inf,
        f'snapshot_every must be a positive number, or a span such as "2 weeks" or "1 month", not {value!r}.',
    )
    return float(value)


def check_step(step: Step | None, dated: bool, starts: tuple[float | str | None, ...]) -> None:
    """Years such as 2003 must not be taken for Unix times, nor a step of 30 for seconds."""
    if dated:
        require(not isinstance(step, float), 'The times are dates, so snapshot_every needs a unit, as in "30 days".')
    elif isinstance(step, tuple):
        require(
            all(start is not None and _number(start) is None for start in starts),
            "The times are numbers, so snapshot_every must be a number too. If they are Unix times in seconds, you may "
            "instead give val_from and test_from as dates.",
        )


def read_moment(option: str, value: object, dated: bool, date_format: str | None) -> float:
    """A date may also be given for times that are numbers, which are then taken for Unix times."""
    import pyarrow as pa

    from lightning_graphtrust.data.tables.reader import read_table
    from lightning_graphtrust.data.tables.times import read_times

    column = read_table(pa.table({option: [str(value)]}), option).columns[0]
    for spelling in dict.fromkeys((date_format, None)):
        try:
            times = read_times(column, spelling)
        except GraphTrustError:
            continue
        if np.isfinite(times.values[0]) and (times.dated or not dated):
            return float(times.values[0])
    kind = "a date such as 2024-01-31, as the times are dates" if dated else "a number, or a date such as 2024-01-31"
    raise GraphTrustError(f"{option} must be {kind}, not {value!r}.")


def spell(time: float, dated: bool) -> str:
    """As ``read_moment`` reads it."""
    if not dated:
        return np.format_float_positional(time, trim="-")
    return datetime.fromtimestamp(time, timezone.utc).replace(tzinfo=None).isoformat().removesuffix("T00:00:00")


def _number(value: float | str) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


def _walk(origin: float, step: Step, direction: int) -> Iterator[float]:
    """The times one, two and more steps from ``origin``."""
    for number in count(1):
        require(number <= _MOST_PERIODS, f"That makes over {_MOST_PERIODS:,} snapshots. Raise snapshot_every.")
        if isinstance(step, tuple):
            import pandas as pd

            offset = pd.DateOffset(**{step[1]: direction * number * step[0]})
            yield (pd.Timestamp(datetime.fromtimestamp(origin, timezone.utc)) + offset).timestamp()
        else:
            yield round(origin + direction * number * step, _DIGITS)
