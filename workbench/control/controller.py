"""Controllers: one callback, asked before every action."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from workbench.constraints.constraint import Constraint, check_constraint
from workbench.constraints.state import ConstraintState
from workbench.control.actions import Action, Fork, Sample, Splice, Stop, Wait
from workbench.control.branch import Branch
from workbench.control.options import Settings
from workbench.control.passage import Passage
from workbench.control.program import Program, blaming, copy_of
from workbench.control.tasks import VariableWait, gather
from workbench.control.view import SequenceView
from workbench.engine.sequence import length_after_rewind
from workbench.errors import ControllerError, InputError
from workbench.sampling.bias import bias_stage
from workbench.sampling.stage import Stage, as_stages, stage_name
from workbench.sampling.stopping import FinishReason
from workbench.text.token_set import TokenSet, as_mask
from workbench.trace.recorder import NamedMask
from workbench.trace.records import MaskRecord, MaskSource
from workbench.trace.summary import preview


class Controller(Program, ABC):
    """Steers generation one action at a time. Run it with `lm.run(controller, prompt)`.

    A branch ends on `Stop()`, on a drawn EOS, on a stop rule, or when a token would go past
    `max_tokens` or the context.
    """

    @abstractmethod
    def step(self, seq: SequenceView) -> Action:
        """Say what happens next on this branch."""


class ControllerView(SequenceView):
    """What `step` is given: a view whose generated text is the controller's own."""

    def __init__(self, passage: Passage) -> None:
        super().__init__(passage.branch, len(passage.branch.marks) - 1)
        self._passage = passage

    @property
    def constraint_state(self) -> ConstraintState | None:
        if (constraint := self._passage.settings.constraint) is not None:
            return self._state_under(constraint)
        return guide.state if (guide := self._passage.guiding.latest()) else None

    def _state_under(self, constraint: Constraint) -> ConstraintState:
        return self._passage.guiding.guide(constraint, self._passage.start).state


async def steer(
    controller: Controller, branch: Branch, settings: Settings, *, final: bool
) -> list[Branch]:
    """Run a copy of the controller. Gives the branches that it ended in, this one first."""
    if settings.heal:
        raise InputError("a controller cannot heal its prompt; a script can, with gen(heal=True)")
    twin = copy_of(controller)
    return await _follow(twin, Passage.open(branch, settings, final=final), None)


async def _follow(controller: Controller, passage: Passage, action: Action | None) -> list[Branch]:
    branch = passage.branch
    view = ControllerView(passage)
    with passage.writing():
        while not passage.finish:
            action = action or _ask(controller, view)
            branch.act()
            if isinstance(action, Fork):
                branch.log(f"Fork({action.count})")
                break
            await _perform(action, passage)
            action = None
    if not isinstance(action, Fork):
        passage.close()
        return [branch]

    branches = branch.split(action.count)
    controllers = [controller, *(copy_of(controller) for _ in branches[1:])]
    firsts = action.actions or [None] * action.count
    ends = await gather(
        *(
            _follow(own, passage.on(child), first)
            for own, child, first in zip(controllers, branches, firsts, strict=True)
        )
    )
    return [end for some in ends for end in some]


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


async def _perform(action: Sample | Splice | Wait | Stop, passage: Passage) -> None:
    branch, vocab = passage.branch, passage.branch.vocab
    match action:
        case Sample():
            with branch.shared.stopwatch.phase("mask"):
                mask = None if action.mask is None else _named_mask(action.mask, len(vocab))
            stages = (
                passage.settings.sampler if action.sampler is None else as_stages(action.sampler)
            )
            if action.bias is not None:
                stages = (bias_stage(action.bias, vocab), *stages)
            constraint = passage.settings.constraint
            if action.constraint is not None:
                if constraint is not None and constraint != action.constraint:
                    raise InputError("the run has a constraint, so Sample cannot name another")
                constraint = constraint or check_constraint(action.constraint)
            branch.log(_describe_sample(action, mask, stages))
            plain = action.mask is None and action.bias is None
            await passage.sample(mask, stages, constraint, may_force=plain)
        case Splice():
            tokens = vocab.to_tokens(action.content)
            backtrack = f", backtrack={action.backtrack}" if action.backtrack else ""
            branch.log(f"Splice({preview(action.content)}{backtrack})")
            branch.rewind(length_after_rewind(len(branch.tokens), action.backtrack))
            passage.force(tokens)
        case Wait():
            branch.log(repr(action))
            await VariableWait(action.names)
        case Stop():
            passage.finish = FinishReason.STOP
            if action.pruned:
                branch.prune(action.pruned)
            else:
                branch.log("Stop()")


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
    return sys.intern(f"Sample({', '.join(arguments)})")
