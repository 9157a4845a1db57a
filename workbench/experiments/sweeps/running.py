"""Continuous batching of cells on one engine: a new cell starts as each one ends."""

from collections.abc import Collection, Generator, Iterable
from typing import NamedTuple

from workbench.engine.engine import Engine
from workbench.engine.tree import Node
from workbench.experiments.sweeps.measuring import Outcome, failure, outcomes
from workbench.experiments.sweeps.plan import PlannedCell
from workbench.lm import LM
from workbench.replay.replayer import JobReplayer
from workbench.runtime.batching import SchedulingBudget
from workbench.runtime.driver import Driver
from workbench.runtime.loop import failing_alone, step

_MAX_FINISHED_TOKENS = 1024
"""How many KV tokens of finished cells stay cached, for a later cell that writes the same text."""


class StepReport(NamedTuple):
    """What one step of a sweep finished, and what is still running."""

    ended: list[Outcome]
    running: int
    partial_progress: float
    """The sum over the running cells of the share that each has done."""


def run_cells(
    lm: LM, planned: Iterable[PlannedCell], batch_size: int
) -> Generator[StepReport, None, None]:
    """Run cells, yielding a report after each step. Closing the generator cancels those running."""
    queue = iter(planned)
    running: dict[Driver, str] = {}
    finished_nodes: dict[Engine, set[Node]] = {}
    upcoming = next(queue, None)
    try:
        while upcoming or running:
            ended: list[Outcome] = []
            budget = SchedulingBudget(lm.engine, running, batch_size)
            while (
                upcoming and budget.can_schedule(upcoming.prompt.tokens) and len(ended) < batch_size
            ):
                try:
                    driver = JobReplayer(lm, upcoming.job(lm.engine)).driver()
                except Exception as error:
                    ended.append(failure(upcoming.key, error))
                else:
                    budget.add(driver)
                    running[driver] = upcoming.key
                upcoming = next(queue, None)
            _release(finished_nodes, running)
            step(running, failing_alone)
            done = [(running.pop(one), one) for one in list(running) if one.run is not None]
            ended += outcomes(done)
            for _, driver in done:
                for engine, nodes in driver.meter.nodes.items():
                    finished_nodes.setdefault(engine, set()).update(nodes)
                driver.release()
            yield StepReport(
                ended, len(running), sum(min(0.99, driver.progress or 0.0) for driver in running)
            )
    finally:
        for driver in running:
            driver.cancel()


def _release(finished_nodes: dict[Engine, set[Node]], running: Collection[Driver]) -> None:
    """Free the KV that only finished cells used, or the pool would grow to its full size."""
    for engine, nodes in finished_nodes.items():
        if len(nodes) > _MAX_FINISHED_TOKENS:
            branches = (b for driver in running for b in driver.branches)
            engine.release(nodes, keep=[b.tip for b in branches if b.engine is engine])
            finished_nodes[engine] = {node for node in nodes if node.slot is not None}
