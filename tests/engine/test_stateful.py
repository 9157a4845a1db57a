"""Anything, in any order, on a tiny pool, with faults in every phase of the step."""

import contextlib
import functools
import tempfile
from pathlib import Path

import pytest
import tiny
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import workbench as wb
from workbench.engine import cache, checkpoints, engine, request, step, tree
from workbench.model import pool

MODELS = {kind: tiny.tiny_model(kind) for kind in ("llama", "lfm2")}
ROOMY = {kind: tiny.quiet_lm(model) for kind, model in MODELS.items()}
PHASES = {
    "order": (engine, "in_order"),
    "schedule": (engine, "schedule"),
    "evict": (tree.PrefixTree, "unlink"),
    "swap out": (cache.Cache, "hold_on_host"),
    "assign": (tree.PrefixTree, "assign"),
    "swap in": (pool.SlotPool, "write_all"),
    "batch": (step, "build_batch"),
    "layer": (pool.SlotPool, "write"),
    "logits": (step, "Prediction"),
    "commit": (tree.PrefixTree, "commit"),
    "answer": (request.Request, "receive"),
}
HYBRID_PHASES = {
    "plan": (checkpoints.Checkpoints, "plan"),
    "checkpoint": (checkpoints.Checkpoints, "commit"),
    **{phase: PHASES[phase] for phase in ("layer", "swap out")},
}
FAULTS = [KeyboardInterrupt, MemoryError, RuntimeError]
REACHED = set()

tokens = st.lists(st.integers(10, 12), min_size=1, max_size=9)
picks = st.integers(0, 99)


class Wanders(wb.Controller):
    steps = 0

    def step(self, seq):
        self.steps += 1
        return {2: wb.Fork(2), 4: wb.Splice([11], backtrack=1)}.get(self.steps, wb.Sample())


def options(n, seed):
    return {"n": n, "seed": seed, "max_tokens": 6, "ignore_eos": True}


@functools.cache
def alone(kind, prompt, wanders, n, seed):
    (lm := ROOMY[kind]).engine.evict()
    arguments = [Wanders(), prompt] if wanders else [prompt]
    run = (lm.run if wanders else lm.generate)(*arguments, **options(n, seed))
    return run.outputs


@contextlib.contextmanager
def failing(phase, fault, countdown, after):
    """The phase raises at one of its calls, before or after doing its work."""
    owner, name = (PHASES | HYBRID_PHASES)[phase]
    real, calls = getattr(owner, name), iter(range(10**6))

    def faulty(*arguments, **named):
        if next(calls) != countdown:
            return real(*arguments, **named)
        if after:
            real(*arguments, **named)
        REACHED.add(phase)
        raise fault("injected")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, faulty)
        yield


class Machine(RuleBasedStateMachine):
    @initialize(
        budget=st.sampled_from([2, 5, 64]),
        swap_tokens=st.sampled_from([0, 6, 99, 99]),
        states=st.sampled_from([2, 3, 50]),
        start=st.lists(tokens, min_size=3, max_size=3),
    )
    def load(self, budget, swap_tokens, states, start):
        self.model, roomy = MODELS[self.kind], ROOMY[self.kind]
        sizes = {"kv_tokens": 18, "step_tokens": budget, "swap_tokens": swap_tokens}
        state_bytes = states * roomy.engine.runner.bytes_per_checkpoint or None
        self.lm = tiny.quiet_lm(self.model, state_bytes=state_bytes, **sizes)
        self.lm.background, self.lm.engine.policy = False, wb.Policy(patience=4, turn=2)
        self.sequences = [(self.lm.sequence([10]), roomy.sequence([10]))]
        """Each with its twin on an engine that has room and no faults."""
        self.handles, self.harmed, self.saved = [], set(), None
        self.folder = tempfile.TemporaryDirectory()
        for priority, prompt in enumerate(start):
            self.submit(prompt, False, 1, priority, priority)
            self.step(2)

    def pick(self, index):
        return self.sequences[index % len(self.sequences)]

    @rule(
        prompt=tokens,
        wanders=st.booleans(),
        n=st.integers(1, 2),
        seed=st.integers(0, 2),
        priority=st.integers(0, 3),
    )
    def submit(self, prompt, wanders, n, seed, priority):
        arguments = [Wanders(), prompt] if wanders else [prompt]
        handle = self.lm.submit(*arguments, priority=priority, **options(n, seed))
        self.handles.append((handle, alone(self.kind, tuple(prompt), wanders, n, seed)))

    @rule(count=st.integers(1, 6))
    def step(self, count):
        for _ in range(count):
            self.lm.step()
            self.lm.engine.check()

    @rule(
        fault=st.sampled_from(FAULTS),
        countdown=st.integers(0, 2),
        after=st.booleans(),
    )
    def step_with_a_fault(self, fault, countdown, after):
        self.submit([12] * 11, False, 1, 0, 4)  # it crowds the others out
        going = self.lm.handles
        with failing(self.phase, fault, countdown, after), contextlib.suppress(KeyboardInterrupt):
            for _ in range(12):
                self.lm.step()
        self.lm.step()
        harmed = {handle for handle in going if handle.state in ("failed", "cancelled")}
        assert len(harmed) <= 1
        self.harmed |= harmed

    @precondition(lambda self: self.lm.handles)
    @rule(index=picks)
    def cancel(self, index):
        handle = self.lm.handles[index % len(self.lm.handles)]
        handle.cancel()
        self.harmed.add(handle)

    @rule(index=picks, more=tokens)
    def fork(self, index, more):
        pair = [sequence.fork() for sequence in self.pick(index)]
        for sequence in pair:
            sequence.append(more[: 18 - len(sequence)])
        self.sequences.append(tuple(pair))

    @rule(index=picks, count=picks)
    def rewind(self, index, count):
        for sequence in self.pick(index):
            sequence.rewind(count % len(sequence))

    @rule(index=picks, shift=st.booleans())
    def drop(self, index, shift):
        for sequence in self.pick(index):
            if len(sequence) > 3:
                sequence.drop(1, 2, shift=shift and self.kind == "llama")

    @rule(index=picks)
    def ask(self, index):
        sequence, twin = self.pick(index)
        expected = twin.logprobs() if twin.approximate else tiny.cold(self.model, twin.tokens)[-1]
        tiny.assert_close(sequence.logprobs(), expected)

    @rule(count=st.none() | st.integers(0, 9))
    def evict(self, count):
        self.lm.engine.evict(count)

    @rule(swap=st.booleans())
    def choose_swapping(self, swap):
        self.lm.engine.policy.swap = swap

    @rule()
    def save(self):
        self.lm.save_snapshot(Path(self.folder.name, "a"), [pair[0] for pair in self.sequences])
        self.saved = [pair[1].fork() for pair in self.sequences]

    @precondition(lambda self: self.saved)
    @rule()
    def restore(self):
        loaded = self.lm.load_snapshot(Path(self.folder.name, "a"))
        self.sequences = [(one, twin.fork()) for one, twin in zip(loaded, self.saved, strict=True)]

    @invariant()
    def is_whole(self):
        self.lm.engine.check()

    def teardown(self):
        if not hasattr(self, "lm"):
            return
        for index in range(len(self.sequences)):
            self.ask(index)
        for handle, expected in self.handles:
            if handle not in self.harmed:
                outputs = handle.result().outputs
                assert [o.tokens for o in outputs] == [o.tokens for o in expected]
                for output, other in zip(outputs, expected, strict=True):
                    assert output.logprobs == pytest.approx(other.logprobs, abs=1e-4, nan_ok=True)
        self.lm.engine.evict()
        self.lm.engine.check()
        assert (self.lm.engine.tree.used, self.lm.engine.sharing().queue) == (0, [])
        self.folder.cleanup()


@pytest.mark.parametrize(
    ("kind", "phase"), [*(("llama", p) for p in PHASES), *(("lfm2", p) for p in HYBRID_PHASES)]
)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*sequences run at once")
def test_every_output_is_that_of_the_request_alone(kind, phase, monkeypatch):
    REACHED.clear()
    monkeypatch.setattr(Machine, "kind", kind, raising=False)
    monkeypatch.setattr(Machine, "phase", phase, raising=False)
    quiet = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    machine = seed(list(PHASES | HYBRID_PHASES).index(phase))(lambda: Machine())
    run_state_machine_as_test(
        machine, settings=settings(max_examples=20, stateful_step_count=25, **quiet)
    )
    assert phase in REACHED
