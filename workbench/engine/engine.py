"""The engine: one model and one prefix tree, which serve requests in batches."""

import gc
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self
from weakref import WeakKeyDictionary

import torch

from workbench.checks import check_integer
from workbench.engine.cache import Cache
from workbench.engine.checkpoints import Checkpoints
from workbench.engine.policy import Policy
from workbench.engine.request import Pass, Request, Ticket, charged_to
from workbench.engine.scheduler import in_order, schedule
from workbench.engine.sharing import Sharing, describe_queue, lay_out
from workbench.engine.speculation import add_guesses
from workbench.engine.step import run_pass
from workbench.engine.tree import Key, Node, PrefixTree, PromptStart
from workbench.errors import ContextError, InputError, ModelError, WorkbenchError, describe, warn
from workbench.forking import check_fork
from workbench.model.devices import return_memory
from workbench.model.loading import Model
from workbench.model.pool import default_budget, default_capacity
from workbench.model.runner import ClosedRunner, Runner, is_out_of_memory
from workbench.model.settings import HookSettings
from workbench.model.watch import Watch
from workbench.sampling.prediction import Prediction
from workbench.steering import UNSTEERED, Fitted, Vector, check_steering, parts_of
from workbench.text.images import ImageEncoder

STEP_TOKENS = 512


class Engine:
    """Serves requests in batches, and keeps what it computes for as long as the pool has room.

    This is one caller's view of it. An LM has a `ThreadedEngine`, which adds the locking.
    """

    __fingerprint_tag__ = "Engine"
    tree_type = PrefixTree

    def __init__(
        self,
        model: Model,
        *,
        kv_tokens: int | None = None,
        step_tokens: int = STEP_TOKENS,
        swap_tokens: int | None = None,
        state_bytes: int | None = None,
        watch: Watch | None = None,
    ) -> None:
        """A `watch` is for a model that its owner can still change."""
        self.name, self.vocab, self.identity = model.name, model.vocab, model.identity
        self.context_length, self.images = model.context_length, model.images
        self.origin = model.origin
        """What a run records of the model beside its name."""
        self.step_tokens = check_integer("step_tokens", step_tokens, minimum=1)
        """The most tokens in one forward pass. A longer prompt runs in chunks."""
        runner, self._kv_tokens, self._watch = model.runner, kv_tokens, watch
        self._state_bytes, self._has_warned = state_bytes, False
        if swap_tokens is None:
            swap_tokens = default_capacity(runner.bytes_per_token, torch.device("cpu")) // 2
        capacity = self._capacity_for(runner)
        swap_tokens = check_integer("swap_tokens", swap_tokens, minimum=0)
        self._cache = Cache(runner, self.tree_type(capacity), swap_tokens, len(self.vocab))
        runner.reserve(capacity)
        self._cache.checkpoints = self._checkpoints_for(runner)
        self.max_length = min(self.context_length, capacity)
        """The most tokens in one sequence."""
        self.changes, self.last_change = 0, ""
        """How often it has found its model changed, and in what."""
        self.steps = 0
        """How many passes it has run or tried."""
        self.closed = False
        self._policy = Policy()
        self._requests: dict[Request, None] = {}
        """The queue. Each change to it is atomic, so that queueing never waits for a pass."""
        self.tickets: WeakKeyDictionary[Ticket, None] = WeakKeyDictionary()
        """The tickets of the runs that use it, also of those that are between two rounds."""

    def _capacity_for(self, runner: Runner) -> int:
        if self._kv_tokens is None:
            return default_capacity(runner.bytes_per_token, runner.device)
        return check_integer("kv_tokens", self._kv_tokens, minimum=1)

    def _checkpoints_for(self, runner: Runner) -> Checkpoints:
        """Give the runner its budget for recurrent states."""
        each = runner.bytes_per_checkpoint
        if self._state_bytes is None:
            size = max(
                2 * each, default_budget(runner.device) // (2 if runner.bytes_per_token else 1)
            )
        elif (size := check_integer("state_bytes", self._state_bytes, minimum=1)) < 2 * each:
            raise InputError(
                f"state_bytes is {size:,}, but must hold two recurrent states of {self.name}, "
                f"which take {each:,} bytes each"
            )
        return Checkpoints(runner.reserve_states(size), each)

    @property
    def runner(self) -> Runner:
        return self._cache.runner

    @property
    def tree(self) -> PrefixTree:
        return self._cache.tree

    @property
    def policy(self) -> Policy:
        """The scheduling policy. It can be replaced at any time."""
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise InputError(f"a policy is an instance of wb.Policy, not {policy!r:.80}")
        self._policy = policy

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __fingerprint__(self) -> object:
        self.refresh(thorough=True)
        return self.identity.weights, self.identity.rest, self.vocab

    def __repr__(self) -> str:
        pool = f"{self.tree.used:,} of {self.tree.capacity:,} KV slots used"
        state = "closed" if self.closed else f"{pool}, {len(self._open_requests())} waiting"
        return f"<Engine: {self.runner.kind} runner, {state}>"

    def check_open(self) -> None:
        if self.closed:
            raise ModelError(f"{self.name} has been closed; load it again")

    def refresh(self, *, thorough: bool = False) -> None:
        """If the model has changed, empty the cache and go on with the model as it is now.

        Every call starts with this. What is to be stored is worth a `thorough` look.
        """
        check_fork()
        if self._watch and (thorough or self._watch.check()):
            self._reload(thorough)

    def refresh_in_a_run(self) -> None:
        """`refresh`, cheap enough for every round."""
        if self._watch and self._watch.check_in_a_run():
            self._reload(False)

    def _reload(self, thorough: bool) -> None:
        """The new watch is kept last, so that after an error or an interrupt all is done again."""
        if (old := self._watch) is None:
            return
        watch = old.updated(lambda: self._cache.clear(self.tree.capacity), thorough=thorough)
        if watch.model is not old.model:
            self._install(watch.model)
            self.changes, self.last_change = self.changes + 1, watch.change
        self._watch = watch

    def _install(self, model: Model) -> None:
        if len(model.vocab) != len(self.vocab) or self.images.holds_any:
            what = "images were encoded" if self.images.holds_any else "vocabulary was read"
            raise ModelError(
                f"{self.name} has changed since its {what}; call wb.from_transformers again"
            )
        same_size = model.runner.bytes_per_token == self.runner.bytes_per_token
        capacity = self.tree.capacity if same_size else self._capacity_for(model.runner)
        model.runner.reserve(capacity)
        self._cache.clear(capacity)
        self._cache.checkpoints = self._checkpoints_for(model.runner)
        self._cache.runner, self.identity, self.images = model.runner, model.identity, model.images
        self.context_length = model.context_length
        self.max_length = min(self.context_length, capacity)

    def path_keys(self, keys: Sequence[Key], prompt_length: int) -> Sequence[Key]:
        """The keys in the tree of a path whose prompt has this length."""
        if keys and self.runner.needs_prompt_length and isinstance(keys[0], int):
            return [PromptStart(keys[0], prompt_length), *keys[1:]]
        return keys

    def fit_steering(self, steering: object) -> Fitted:
        """Check a user's steering against the model."""
        checked = check_steering(steering)
        if checked is None or not parts_of(checked)[0]:
            return UNSTEERED
        return self.runner.block_shape().fit(checked)

    def fit_layers(self, layers: Iterable[int] | str) -> tuple[int, ...]:
        """Check the layers, or "all". Gives each once, counted from 0 and in order."""
        if isinstance(layers, str):
            return tuple(range(self.runner.block_shape().layers))
        return tuple(sorted({self.runner.block_shape().layer(layer) for layer in layers}))

    def check_length(self, length: int, what: str) -> None:
        """Raise a ContextError unless a sequence of this length fits the model and the pool."""
        self.check_open()
        if length > self.context_length:
            raise ContextError(
                f"{what} has {length} tokens, but the context of {self.name} "
                f"holds {self.context_length}"
            )
        if length > self.tree.capacity:
            raise ContextError(
                f"{what} has {length} tokens, but the KV pool holds {self.tree.capacity}; "
                "load the model with a larger kv_tokens"
            )

    def submit(self, request: Request) -> Request:
        """Queue a request for the next step. One that the caches can answer is done at once."""
        self.enqueue([request])
        return request

    def enqueue(self, requests: Sequence[Request]) -> None:
        """`submit`, for requests that are waited for together."""
        self._warn_of_too_many(requests)
        for cost in charged_to.get():
            cost.rounds.append((self, [request.tip for request in requests]))
        for request in requests:
            self.check_length(request.tip.position + 1, "the sequence")
            self.tree.touch(request.tip)
            request.take_known_scores()
            for node in list(request.wanted):
                prediction = self._cache.prediction(node)
                if prediction is None and request.needs_logits(node):
                    continue
                if (hidden := self._cache.hidden(node, request.read.get(node, ()))) is not None:
                    request.receive(node, prediction, hidden, self.vocab)
            if not request.done:
                self._queue(request)

    def _warn_of_too_many(self, requests: Sequence[Request]) -> None:
        """Once, for a run with more sequences than checkpoints. Its branches cannot take turns."""
        most = self._cache.checkpoints.capacity
        if self._has_warned or not 0 < most < len(requests):
            return
        if (count := len({request.tip for request in requests if request.to_predict})) > most:
            self._has_warned = True
            warn(
                f"{count:,} sequences run at once, and state_bytes holds {most:,} recurrent states "
                f"of {self.name}. The others are computed again at each step, which is slow for "
                "long texts: raise state_bytes, or run fewer at a time"
            )

    def _queue(self, request: Request) -> None:
        request.charged_to = charged_to.get()
        self._requests[request] = None

    def cancel(self, requests: Iterable[Request]) -> None:
        """Take requests out of the queue."""
        for request in requests:
            self._requests.pop(request, None)

    def _open_requests(self) -> list[Request]:
        return [request for request in list(self._requests) if not request.done]

    def _live_tickets(self) -> set[Ticket]:
        return {ticket for reference in self.tickets.keyrefs() if (ticket := reference())}

    def complete(self, requests: Sequence[Request]) -> None:
        """Submit the requests and step until they are done, or raise the error of any."""
        try:
            self.enqueue(requests)
            for request in requests:
                while not request.done:
                    self.step_for([request])
                if request.error:
                    raise request.error
        except BaseException:
            self.cancel(requests)
            raise

    def step_for(self, requests: Sequence[Request]) -> None:
        """Take a step on behalf of these requests. A failure is left in `request.error`."""
        self._step()

    def step(self) -> Pass | None:
        """Run one ragged batch of the waiting requests. Returns None if none was waiting.

        If the model fails on a request, that request ends with the error, which is raised too.
        """
        outcome = self._step()
        if isinstance(outcome, WorkbenchError):
            raise outcome
        return outcome

    def _step(self, reserved: Sequence[Request] = ()) -> Pass | WorkbenchError | None:
        """Schedule, run, apply. `reserved` requests are done, but their KV must stay."""
        settings = self._unchanged_settings()
        try:
            while requests := self._open_requests():
                # The requests of a pass that failed run alone, to find the one at fault.
                tried = [request for request in requests if request.suspect][:1]
                try:
                    self.check_open()
                    cache, evicted = self._cache, self._cache.evictions.total
                    queue = in_order(self._policy, [*requests, *reserved])
                    ordered = [
                        *tried,
                        *(r for own in queue.values() for r in own if r not in tried),
                    ]
                    if not tried:
                        add_guesses(
                            ordered, self._live_tickets, self.step_tokens, self.tree.capacity
                        )
                    work = schedule(
                        cache, self._policy, ordered, self.step_tokens, alone=bool(tried)
                    )
                    if not work:  # the pool is all reserved
                        return None
                    tried = [item.request for item in work]
                    return run_pass(cache, work, queue, self.vocab, cache.evictions.total - evicted)
                except Exception as cause:
                    if error := self._recover(cause, tried or requests[:1]):
                        return error
            return None
        finally:
            if settings:
                settings.absorb_pass()
            self.steps += 1
            self.cancel([request for request in list(self._requests) if request.done])

    def _recover(self, cause: Exception, tried: list[Request]) -> WorkbenchError | None:
        """Repair the cache after a failed pass. Gives the error once one request is at fault."""
        self._cache.repair()
        if short := is_out_of_memory(cause):  # the slots that are freed need no new memory
            self._cache.evict(self.tree.used, "full", keep=[r.tip for r in self._open_requests()])
        if sum(request.drop_guesses() for request in tried):  # no run may fail for a guess
            return None
        if len(tried) > 1:
            for request in tried:
                request.suspect = True
            return None
        if isinstance(cause, WorkbenchError):
            error = cause
        else:
            advice = "ran out of memory; a smaller kv_tokens or step_tokens needs less"
            error = ModelError(f"{self.name} {advice if short else 'failed'}. {describe(cause)}")
            error.__cause__ = cause
        tried[0].error = error
        return error

    def evict(self, tokens: int | None = None) -> int:
        """Free the KV of this many tokens, or of all, least recently used first.

        Sequences stay valid: what they need is computed again. Returns how many were freed.
        """
        count = self.tree.used if tokens is None else tokens
        return self._cache.evict(check_integer("tokens", count, minimum=0), "asked")

    def release(self, nodes: set[Node], keep: Iterable[Node]) -> None:
        """Free the KV of these nodes, but not on the way to one of `keep`, or to any other."""
        keep = [*keep, *(request.tip for request in self._open_requests())]
        self._cache.evict(len(nodes), "asked", keep=keep, among=nodes)

    def read(self, nodes: Sequence[Node]) -> tuple[torch.Tensor, Prediction]:
        """A host copy of the KV of the end of a path, a row a node; and what follows its last.

        Whatever is not in the pool is computed first, and so is the last node's checkpoint.
        """
        self.check_open()
        tip = nodes[-1]
        prediction = self._cache.prediction(tip)
        while tip.slot is None or prediction is None or self._cache.checkpoints.lacks(tip):
            request = Request([tip], ticket=Ticket("a copy of KV", math.inf))
            try:
                self._queue(request)
                while not request.done:
                    self._step()
            finally:
                self.cancel([request])
            (prediction,) = request.predictions()
        return self._cache.read(nodes), prediction

    def lens(self, hidden: Vector) -> Vector:
        """The logits of the final norm and the head, for hidden states: a row each."""
        return self._after_the_blocks(self.runner.lens, hidden)

    def final_norm(self, hidden: Vector) -> Vector:
        """What the head is given, for hidden states: a row each."""
        return self._after_the_blocks(self.runner.final_norm, hidden)

    def _after_the_blocks(
        self, function: Callable[[torch.Tensor], torch.Tensor], hidden: Vector
    ) -> Vector:
        self.check_open()
        settings = self._unchanged_settings()
        try:
            with torch.inference_mode():
                rows = torch.from_numpy(hidden).to(self.runner.device, self.runner.dtype)
                # A model may take the rows for a sequence, and give each a position.
                parts = [function(part) for part in rows.split(self.context_length)]
                return (parts[0] if len(parts) == 1 else torch.cat(parts)).float().cpu().numpy()
        finally:
            if settings:
                settings.absorb_pass()

    def _unchanged_settings(self) -> HookSettings | None:
        """Those of the user's hooks, if all that changes in them next is the hooks' own doing."""
        settings = self._watch.settings if self._watch else None
        return settings if settings and settings.code and not settings.changes() else None

    def read_checkpoints(self, nodes: Sequence[Node]) -> dict[Node, torch.Tensor]:
        """Host copies of the recurrent states that the pool has for these nodes."""
        return self._cache.read_checkpoints(nodes)

    def adopt_checkpoints(self, states: Mapping[Node, torch.Tensor]) -> None:
        """Take states that were read earlier, for as long as the pool has room."""
        self._cache.write_checkpoints(states, self._open_requests())

    def adopt(
        self, nodes: Sequence[Node], kv: torch.Tensor, known: Mapping[Node, Prediction]
    ) -> None:
        """Take KV that was read earlier, parents first. What the pool lacks room for is swapped."""
        self.check_open()
        cache, rows = self._cache, [row for row, node in enumerate(nodes) if node.slot is None]
        cache.hold_on_host([nodes[row] for row in rows], kv[rows])
        keep = [*nodes, *(request.tip for request in self._open_requests())]
        cache.evict(len(rows) - self.tree.free, "full", keep=keep)
        cache.place([nodes[row] for row in rows[: self.tree.free]])
        cache.commit()
        for node, prediction in known.items():
            if node.slot is not None:  # or the entry would keep its KV in host memory
                cache.remember(node, prediction)

    def sharing(self, named: Mapping[str, Sequence[Hashable]] | None = None) -> Sharing:
        """What the pool holds, who shares it, and who waits. `named` has sequences to look for."""
        self.check_open()
        tree, cache = self.tree, self._cache
        sizes = tree.capacity, tree.used, len(cache.swapped), self.runner.bytes_per_token
        history = cache.evictions.total, list(cache.evictions.latest)
        tickets = self._live_tickets() | {request.ticket for request in self._open_requests()}
        queue = describe_queue(tickets)
        kept = cache.checkpoints
        layout = lay_out(tree, named or {}, kept)
        states = len(kept.slots()), kept.capacity, kept.bytes_each
        return Sharing(*sizes, *history, queue, *layout, *states)

    def check(self) -> None:
        """Check the tree against the pool's slots, and raise an IntegrityError if they differ."""
        self._cache.check()

    def close(self) -> None:
        """Free the weights and all KV. Requests that are waiting end with an error."""
        self.closed, self._watch = True, None
        self.identity = replace(self.identity, rest=None, hooks=(), patches={})
        self.images = ImageEncoder(f"{self.name} has been closed; load it again")
        for node in self.tree.nodes():  # sequences that are still about must not hold any
            node.host_kv = node.score = None
        empty = self.tree_type(self.tree.capacity)
        self._cache = Cache(ClosedRunner(self.runner), empty, 0, len(self.vocab))
        while self._step():
            pass
        gc.collect()
        return_memory(self.runner.device)
