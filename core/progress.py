"""Progress of a long loop: a bar on a terminal, and periodic log lines elsewhere."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

T = TypeVar("T")
LOG_INTERVAL_SECONDS = 30.0
MIN_SCALED_TOTAL = 10_000  # from this total on, the bar writes 12.3k for 12,345


@contextmanager
def report_progress(
    description: str, total: int | None, unit: str, initial: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds its argument to the completed count, which starts at `initial`.

    `total` is None where it is unknown. `unit` is a singular noun, such as "round".
    """
    bar = tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=total is None or total >= MIN_SCALED_TOTAL,
        leave=False,
        disable=None,
    )
    start_time = monotonic()
    last_log_time = start_time
    completed_count = initial

    def add_progress(count: int) -> None:
        nonlocal completed_count, last_log_time
        bar.update(count)
        completed_count += count
        if bar.disable and (now := monotonic()) - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = now
            total_text = "" if total is None else f" of {total:,}"
            log.info(f"{description}: {completed_count:,}{total_text} {unit}s after {now - start_time:.0f} s")

    with bar:
        yield add_progress


def iterate_with_progress(items: Sequence[T], description: str, unit: str) -> Iterator[T]:
    """Yield `items`, and report each as completed when the caller requests the next."""
    with report_progress(description, len(items), unit) as add_progress:
        for item in items:
            yield item
            add_progress(1)
