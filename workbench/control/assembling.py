"""From a run's branches and records to the `Run`, which is plain data."""

from dataclasses import replace

from workbench.control.job import Job
from workbench.control.shared import Shared
from workbench.control.variables import unwatched
from workbench.engine.engine import Engine
from workbench.engine.tree import Shifted
from workbench.sampling.stopping import FinishReason
from workbench.trace.environment import versions
from workbench.trace.run import Run


def assemble(shared: Shared, job: Job, engine: Engine, reason: FinishReason) -> Run:
    """`reason` goes to the branches that have none of their own."""
    branches = sorted(shared.branches, key=lambda b: (b.path[0], b.rank, b.path))
    outputs = [
        b.output(b.marks[0], FinishReason.STOP if b.pruned else b.finish or reason, b.text_end)
        for b in branches
    ]
    runner, approximate = engine.runner, any(isinstance(k, Shifted) for k in job.prompt.keys)
    hardware = {"runner": runner.kind, "dtype": runner.dtype_name, "device": str(runner.device)}
    run = Run(
        model=engine.name,
        seed=job.seed,
        outputs=[output for output in outputs if not output.pruned],
        pruned=[output for output in outputs if output.pruned],
        usage=replace(shared.usage, seconds=shared.stopwatch.total()),
        variables=unwatched(shared.variables),
        prompt=replace(job.prompt, keys=()),
        program=job.program_name,
        settings=job.describe(),
        environment=hardware | versions() | ({"prompt_kv": "shifted"} if approximate else {}),
        traced=job.trace,
    )
    if recorder := shared.recorder:
        ends = (output.last_record for output in outputs)
        recorder.settle_backtracking(end for end in ends if end is not None)
        run.records, run.step_records = list(recorder.tokens), list(recorder.steps)
        run.printed, run.actions = list(recorder.printed), list(recorder.actions)
        run.effects = list(recorder.effects)
    return run
