"""Controllers: one callback, asked before every action."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from workbench.constraints.constraint import Constraint, check_constraint
from workbench.constraints.state import ConstraintState
from workbench.engine.sequence import length_after_rewind
from workbench.errors import ControllerError, InputError
from workbench.generation import calls
from workbench.generation.branch import Branch
from workbench.generation.generation import Generation
from workbench.generation.masks import LazyMask
from workbench.generation.options import Settings
from workbench.programs.actions import Action, Fork, Sample, Splice, Stop, Wait
from workbench.programs.odds import Odds
from workbench.programs.program import Program, blaming, copy_of
from workbench.programs.view import SequenceView
from workbench.programs.waiting import VariableWait, gather
from workbench.sampling.bias import bias_stage
from workbench.sampling.chain import as_stages
from workbench.sampling.stage import Stage, stage_name
from workbench.sampling.stopping import FinishReason
from workbench.text.token_set import TokenSet, as_mask
from workbench.trace.recorder import NamedMask
from workbench.trace.records import MaskRecord, MaskSource, Output
from workbench.trace.summary import preview

_MAX_TOKENS_AHEAD = 64
"""The most forced tokens whose odds one pass fetches. Each holds a row of logits."""


class Controller(Program, ABC):
    """Steers generation one action at a time. Run it with `lm.run(controller, prompt)`.

    A branch ends on `Stop()`, on a drawn EOS, on a stop rule, or when a token would go past
    `max_tokens` or the context.
    """

    needs_odds: bool = False
    """Set it to True for `seq.odds`. The pass then comes before `step`, and the draw reuses it."""

    @abstractmethod
    def step(self, seq: SequenceView) -> Action:
        """Say what happens next on this branch."""


class ControllerView(SequenceView):
    """What `step` is given: a view whose generated text is the controller's own."""

    def __init__(self, generation: Generation) -> None:
        super().__init__(generation.branch, generation.depth)
        self._generation = generation
        self._odds: Odds | None = None

    @property
    def constraint_state(self) -> ConstraintState | None:
        cursor = self._generation.decoder.own_cursor() or self._generation.decoder.latest()
        return cursor.state if cursor else None

    @property
    def odds(self) -> Odds:
        return self._odds or super().odds


def state_under(view: ControllerView, constraint: Constraint) -> ConstraintState:
    """The state that `Sample(constraint=constraint)` would draw in."""
    return view._generation.decoder.cursor(constraint).state


async def run_controller(
    controller: Controller, branch: Branch, settings: Settings, *, final: bool
) -> dict[Branch, Output]:
    """Run a copy of the controller. Gives what it wrote on each branch, this one first."""
    if settings.heal:
        raise InputError("a controller cannot heal its prompt; a script can, with gen(heal=True)")
    twin = copy_of(controller)
    return await _run_branch(twin, Generation(branch, settings, final=final), None)


async def _run_branch(
    controller: Controller, generation: Generation, action: Action | None
) -> dict[Branch, Output]:
    """Ask for actions and perform them, until the branch ends or forks."""
    branch, view = generation.branch, ControllerView(generation)
    branch.note_program(controller)
    with generation.writing():
        while not generation.ended:
            if action is None:
                view._odds = await _look(generation) if controller.needs_odds is True else None
                action = _ask(controller, view)
            branch.begin_action()
            if isinstance(action, Fork):
                branch.log(f"Fork({action.count})")
                break
            await _perform(action, generation)
            action = None
        if generation.settings.score_forced and generation.ended:
            await calls.score_forced([branch], generation.layers)
    if not isinstance(action, Fork):
        return {branch: generation.close()}

    branches = branch.split(action.count)
    controllers = [controller, *(copy_of(controller) for _ in branches[1:])]
    firsts = action.actions or [None] * action.count
    ends = await gather(
        *(
            _run_branch(own, generation.for_fork(child), first)
            for own, child, first in zip(controllers, branches, firsts, strict=True)
        )
    )
    return {end: output for some in ends for end, output in some.items()}


async def _look(generation: Generation) -> Odds:
    """The odds before a `step`. The same pass computes what a constraint is about to force."""
    decoder = generation.decoder
    own = decoder.own_cursor()
    if generation.prediction is None:
        cursor = own or decoder.latest()
        forced = decoder.with_forced(cursor).queued if cursor else ()
        await generation.look(forced[:_MAX_TOKENS_AHEAD])
    lazy_mask = LazyMask(own, "optimistic") if own else None
    return Odds(generation.pending(generation.settings.sampler, lazy_mask=lazy_mask))


def _ask(controller: Controller, view: SequenceView) -> Action:
    with blaming(controller, "step"):
        action: object = controller.step(view)
    if isinstance(action, Action):
        return action
    hint = ""
    if inspect.iscoroutine(action):
        action.close()
        hint = ": step is not async, but a wb.Script's main is"
    elif isinstance(action, type):
        hint = f": write {action.__name__}()"
    raise ControllerError(
        f"{type(controller).__name__}.step must return a Sample, Splice, Fork, Wait or Stop, "
        f"not {action!r:.80}{hint}"
    )


async def _perform(action: Sample | Splice | Wait | Stop, generation: Generation) -> None:
    branch, vocab = generation.branch, generation.branch.vocab
    match action:
        case Sample():
            with branch.run.stopwatch.phase("mask"):
                mask = None if action.mask is None else _named_mask(action.mask, len(vocab))
            stages = (
                generation.settings.sampler if action.sampler is None else as_stages(action.sampler)
            )
            if action.bias is not None:
                stages = (bias_stage(action.bias, vocab), *stages)
            constraint = _asked_constraint(action, generation)
            branch.log(_describe_sample(action, mask, stages))
            plain = action.mask is None and action.bias is None
            with branch.steering.overridden(action.steering):
                await generation.step(stages, constraint, mask, may_force=plain)
        case Splice():
            tokens = vocab.to_tokens(action.content)
            backtrack = f", backtrack={action.backtrack}" if action.backtrack else ""
            branch.log(f"Splice({preview(action.content)}{backtrack})")
            branch.backtrack(length_after_rewind(len(branch.tokens), action.backtrack))
            generation.force(tokens)
        case Wait():
            branch.log(repr(action))
            await VariableWait(action.names, branch.variables)
        case Stop():
            generation.finish(FinishReason.STOP)
            if action.pruned:
                branch.prune(action.pruned)
            else:
                branch.log("Stop()")


def _asked_constraint(action: Sample, generation: Generation) -> Constraint | None:
    """The constraint that takes the place of the generation's own."""
    settings = generation.settings
    if action.constraint is None or settings.constraint == action.constraint:
        return None
    if settings.constraint is not None:
        raise InputError("the run has a constraint, so Sample cannot name another")
    constraint = check_constraint(action.constraint)
    if len(generation.branch.tokens) == generation.start.index and settings.think is None:
        generation.answer_at_once(constraint)
    return constraint


def _named_mask(given: object, size: int) -> NamedMask:
    # Copied, as the controller may reuse its array for the next branch.
    mask = as_mask(given, size).copy()
    name = given.name if isinstance(given, TokenSet) else None
    count = np.count_nonzero(mask)
    description = name or f"a set of {count:,} token{'s' * int(count != 1)}"
    return MaskRecord(MaskSource.CONTROLLER, description), mask


def _describe_sample(action: Sample, mask: NamedMask | None, stages: Sequence[Stage]) -> str:
    arguments = [f"mask={mask[0].description}"] if mask else []
    if action.constraint is not None:
        arguments.append(f"constraint={type(action.constraint).__name__}(...)")
    if action.bias is not None:
        arguments.append("bias=...")
    if action.sampler is not None:
        own = stages[action.bias is not None :]
        arguments.append(f"sampler=[{', '.join(map(stage_name, own))}]")
    if action.steering is not None:
        arguments.append("steering=...")
    return sys.intern(f"Sample({', '.join(arguments)})")
