"""From a run's branches and records to the `Run`, which is plain data."""

from collections.abc import Iterable
from dataclasses import replace

from workbench.engine.engine import Engine
from workbench.engine.tree import Shifted
from workbench.generation.branch import Branch
from workbench.generation.output import output_of
from workbench.generation.run_state import RunState
from workbench.runtime.job import Job
from workbench.sampling.stopping import FinishReason
from workbench.text.prompt import Chat
from workbench.trace.environment import versions
from workbench.trace.run import Run


def assemble(
    state: RunState, branches: Iterable[Branch], job: Job, engine: Engine, reason: FinishReason
) -> Run:
    """The run as it stands. `reason` goes to the branches that have not ended."""
    outputs = []
    for branch in sorted(branches, key=lambda b: (b.path[0], b.rank, b.path)):
        own, text_end, pruned = branch.ending
        finish = FinishReason.STOP if pruned else own or reason
        outputs.append(output_of(branch, branch.marks[0], finish, text_end))
    runner, approximate = engine.runner, any(isinstance(k, Shifted) for k in job.prompt.keys)
    hardware = {"runner": runner.kind, "dtype": runner.dtype_name, "device": str(runner.device)}
    chat = job.prompt.chat  # its options, which may hold functions, are described in the settings
    run = Run(
        model=engine.name,
        seed=job.seed,
        outputs=[output for output in outputs if not output.pruned],
        pruned=[output for output in outputs if output.pruned],
        usage=replace(state.usage, seconds=state.stopwatch.total()),
        variables=dict(dict.items(state.variables)),  # in a replay, this counts as no read
        prompt=replace(job.prompt, keys=(), chat=chat and Chat(chat.messages)),
        program=job.program_name,
        settings=job.describe(),
        environment=hardware
        | dict(engine.origin)
        | versions()
        | ({"prompt_kv": "shifted"} if approximate else {}),
        traced=job.trace,
    )
    if recorder := state.recorder:
        ends = (output.last_record for output in outputs)
        recorder.settle_backtracking(end for end in ends if end is not None)
        run.records, run.step_records = list(recorder.tokens), list(recorder.steps)
        run.printed, run.actions = list(recorder.printed), list(recorder.actions)
        run.effects = list(recorder.effects)
    return run
