"""The bar that a sweep shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench.experiments.sweeps.running import Tick

_SECONDS_BETWEEN_DRAWINGS = 0.5
_FORMAT = "{desc} |{bar}| {percentage:3.0f}%, {elapsed} gone, {remaining} left"


@contextmanager
def progress_bar(to_run: int, kept: int, *, shown: bool) -> Iterator[Callable[[Tick], None]]:
    """Running cells count in part, since a batch of them ends all at once."""
    if not shown or not to_run:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    ended = failed = 0

    def count() -> str:
        text = f"{kept + ended:,} of {kept + to_run:,} cells"
        return f"{text}, {failed:,} failed" if failed else text

    def update(tick: Tick) -> None:
        nonlocal ended, failed
        ended += len(tick.ended)
        failed += sum(outcome.values["error"] is not None for outcome in tick.ended)
        bar.set_description_str(count(), refresh=False)
        bar.update(max(0.0, min(to_run, ended + tick.under_way) - bar.n))

    with tqdm(
        desc=count(),
        total=to_run,
        bar_format=_FORMAT,
        smoothing=0,
        mininterval=_SECONDS_BETWEEN_DRAWINGS,
        miniters=0,
        leave=False,
    ) as bar:
        yield update
