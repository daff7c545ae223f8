"""Progress bars with the remaining time."""

import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm


def create_progress_bar(name: str | None, total: int) -> tqdm:
    """Create a bar on a terminal, or a line every 30 seconds in a log. It is disabled if `name` is None."""
    log_options = {"mininterval": 30, "delay": 30, "bar_format": "{desc}: {n}/{total}, {remaining} left\n"}
    options = {"mininterval": 1, "dynamic_ncols": True} if sys.stderr.isatty() else log_options
    return tqdm(desc=name, total=total, leave=False, disable=name is None, maxinterval=60, **options)


def track_progress[Item](items: Iterable[Item], name: str | None, total: int) -> Iterator[Item]:
    """Yield the `total` elements of `items`, and advance a progress bar after each."""
    with create_progress_bar(name, total) as bar:
        for item in items:
            yield item
            bar.update()
