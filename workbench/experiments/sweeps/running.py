"""Running cells side by side on one engine, with a new one taking the place of each that ends."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

from workbench.engine.engine import Engine
from workbench.engine.tree import Node
from workbench.experiments.sweeps.measuring import Outcome, failure, outcomes
from workbench.experiments.sweeps.plan import PlannedCell
from workbench.lm import LM
from workbench.replay.replayer import JobReplayer
from workbench.runtime.driver import Driver
from workbench.runtime.loop import RunBatch

_SPENT_TOKENS = 1024
"""How much KV of ended cells is let lie. Until then, a cell that writes the same text finds it."""


class Tick(NamedTuple):
    ended: list[Outcome]
    running: int
    under_way: float
    """The cells that are running, each counted by how far it has come."""


def run_cells(
    lm: LM, planned: Iterable[PlannedCell], batch_size: int
) -> Generator[Tick, None, None]:
    """A tick for every step. Closing the generator cancels the cells that are running."""
    batch, queue = RunBatch(), iter(planned)
    running: dict[Driver, str] = {}
    spent: dict[Engine, set[Node]] = {}
    upcoming = next(queue, None)
    try:
        while upcoming or running:
            ended: list[Outcome] = []
            room = _Room(lm, batch, batch_size)
            while upcoming and room.admits(upcoming) and len(ended) < batch_size:
                try:
                    driver = JobReplayer(lm, upcoming.job()).driver()
                except Exception as error:
                    ended.append(failure(upcoming.key, error))
                else:
                    room.take(driver)
                    running[driver] = upcoming.key
                    batch.drivers.append(driver)
                upcoming = next(queue, None)
            _release(spent, batch)
            done = [(running.pop(driver), driver) for driver in batch.step()]
            ended += outcomes(done)
            for _, driver in done:
                for engine, nodes in driver.meter.nodes.items():
                    spent.setdefault(engine, set()).update(nodes)
                driver.release()
            yield Tick(
                ended, len(running), sum(min(0.99, driver.progress or 0.0) for driver in running)
            )
    finally:
        batch.cancel()


class _Room:
    """Keeps the running cells within the batch size, and within what the KV pool can hold."""

    def __init__(self, lm: LM, batch: RunBatch, batch_size: int) -> None:
        self._requests, self._tokens = batch_size, lm.engine.tree.capacity
        self._prompts: set[int] = set()
        for driver in batch.drivers:
            self.take(driver)

    def take(self, driver: Driver) -> None:
        width, job = max(1, driver.width), driver.job
        self._requests -= width
        self._tokens -= width * job.settings.max_tokens + self._cost(job.prompt.tokens)
        self._prompts.add(id(job.prompt.tokens))

    def _cost(self, prompt: list[int]) -> int:
        return 0 if id(prompt) in self._prompts else len(prompt)

    def admits(self, cell: PlannedCell) -> bool:
        fits = self._requests > 0 and self._tokens > self._cost(cell.prompt.tokens)
        return fits or not self._prompts


def _release(spent: dict[Engine, set[Node]], batch: RunBatch) -> None:
    """Free what ended cells alone have used, or the pool would grow to its full size."""
    for engine, nodes in spent.items():
        if len(nodes) > _SPENT_TOKENS:
            branches = (b for driver in batch.drivers for b in driver.branches)
            engine.release(nodes, keep=[b.tip for b in branches if b.engine is engine])
            spent[engine] = {node for node in nodes if node.slot is not None}
