"""`Sequence`, the lowest-level API: a path in the prefix tree that is edited by hand."""

from collections.abc import Sequence as SequenceOf
from dataclasses import replace
from typing import Self

import torch

from workbench.checks import check_flag, check_integer
from workbench.engine.activations import HiddenQuery
from workbench.engine.engine import Engine
from workbench.engine.request import Request
from workbench.engine.tree import Key, Node, PromptStart, Shifted
from workbench.errors import InputError
from workbench.steering import Steering
from workbench.text.images import ImagePiece
from workbench.text.prompt import EncodedPrompt, first_token
from workbench.text.vocabulary import Tokens, sequence_text

SteeringChanges = tuple[tuple[int, Steering | None], ...]
"""Each position where a path's steering changes, and what it is from there on."""


class Sequence:
    """A path in the engine's prefix tree. Until logits or KV are asked for, no model runs."""

    def __init__(
        self, engine: Engine, keys: SequenceOf[Key], steering: SteeringChanges = ()
    ) -> None:
        engine.check_length(len(keys), "the prompt")
        self.engine, self._prompt_length = engine, len(keys)
        self.node = _steered_path(engine, keys, steering)
        self._steering = steering[-1][1] if steering else None
        """The steering in force: the last node's, unless the sequence is empty."""

    @property
    def tokens(self) -> list[int]:
        """Every token, the prompt's included."""
        return [node.token for node in self.node.path()]

    @property
    def text(self) -> str:
        """The whole text. Control tokens add nothing to it."""
        vocab = self.engine.vocab
        return sequence_text(vocab, vocab.table.join(self.tokens))

    @property
    def approximate(self) -> bool:
        """Whether some of its KV was shifted, and so is not what its tokens alone would give."""
        return any(isinstance(node.key, Shifted) for node in self.node.path())

    @property
    def steering(self) -> Steering | None:
        """The steering that is in force."""
        return self._steering

    def __len__(self) -> int:
        return self.node.position + 1

    def __repr__(self) -> str:
        mark = ", approximate" * self.approximate + ", steered" * bool(steering_of(self))
        return f"<Sequence of {len(self)} tokens{mark}: {self.text!r}>"

    def __fingerprint__(self) -> object:
        return self.engine, keys_of(self), *steering_of(self)

    def fork(self) -> Self:
        """An independent sequence at the same node. No KV is copied."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def append(self, content: str | int | Tokens) -> None:
        """Add plain text or token ids."""
        tokens = self.engine.vocab.to_tokens(content)
        self.engine.images.check_bare(tokens)
        extend(self, tokens)

    def steer(self, steering: Steering | None) -> None:
        """Compute the last token, and those that follow, under this steering. None ends it."""
        self.engine.refresh()
        last, before = self.engine.fit_steering(steering)
        self.node, self._steering = self.engine.tree.steer(self.node, last, before), last

    def rewind(self, count: int) -> None:
        """Drop the last `count` tokens, which may reach into the prompt.

        The steering is then that of the token that it lands on.
        """
        length = length_after_rewind(len(self), count)
        node = self.node
        while node.position >= length:
            node = node.parent
        if count:
            self.node, self._steering = node, node.steering

    def drop(self, start: int, end: int, *, shift: bool = False) -> None:
        """Take out `tokens[start:end]`. What follows is computed again, when it is next needed.

        With `shift`, its KV is instead moved to the new positions. That needs no pass, but the KV
        still reflects the tokens that are gone, so the sequence becomes `approximate`.
        """
        start, end = check_integer("start", start, minimum=0), check_integer("end", end, minimum=0)
        shift = check_flag("shift", shift, or_none=True)
        if not start <= end <= len(self):
            raise InputError(f"{start} to {end} is no span of a sequence of {len(self)} tokens")
        if start == end:
            return
        engine, path = self.engine, self.node.path()
        keys: list[Key] = [exact(node.key) for node in path[end:]]
        if shift:
            engine.refresh()
            engine.runner.check_shifts()
            if any(isinstance(key, ImagePiece) for key in keys):
                raise InputError("an image's KV is not shifted; drop the span without shift")
        if shift and (moved := path[end:-1]):  # the last token has to run anyway, for its logits
            kv = engine.runner.shift(engine.read(moved)[0], start - end)
            keys[:-1] = [Shifted(n.token, row) for n, row in zip(moved, kv, strict=True)]
        node = path[start].parent
        for key, old in zip(keys, path[end:], strict=True):
            node = engine.tree.child(node, key, old.steering)
        self.node, self._steering = node, node.steering
        self._prompt_length -= max(0, min(end, self._prompt_length) - start)

    def _tip(self) -> Node:
        """The node that predicts the next token."""
        self.engine.refresh()
        self.node = node_for_a_pass(self)
        if len(self):
            return self.node
        return self.engine.tree.child(self.node, first_token(self.engine.vocab), self._steering)

    def request(self) -> Request:
        """Queue for the next `lm.engine.step()`. Once `.done`, the request has `.logprobs()`."""
        return self.engine.submit(Request([self._tip()]))

    def logprobs(self, layer: int | None = None) -> torch.Tensor:
        """The next token's logprobs: a new float32 tensor, [vocabulary], on the CPU.

        With a `layer` they are the logit lens's: the final norm and the head, on its output.
        """
        tip = self._tip()
        query = None if layer is None else HiddenQuery(self.engine, tip, layer)
        self.engine.complete([request := Request([tip], read=query.reads if query else None)])
        return query.lens(request.hidden) if query else request.logprobs()

    def hidden(self, layer: int, *, all_tokens: bool = False, norm: bool = False) -> torch.Tensor:
        """A block's output at the last token: a new float32 tensor, [hidden size], on the CPU.

        With `all_tokens` it is [tokens, hidden size]. With `norm`, the final norm is applied to it.
        """
        query = HiddenQuery(self.engine, tip := self._tip(), layer, all_tokens, norm)
        self.engine.complete([request := Request([tip], read=query.reads)])
        return query.hidden(request.hidden)


def _steered_path(engine: Engine, keys: SequenceOf[Key], changes: SteeringChanges) -> Node:
    node, steering, by_position = engine.tree.root, None, dict(changes)
    for position, key in enumerate(keys):
        node = engine.tree.child(node, key, steering := by_position.get(position, steering))
    return node


def steering_of(sequence: Sequence) -> SteeringChanges:
    if not len(sequence):
        return ((0, sequence.steering),) if sequence.steering else ()
    return changes_along(sequence.node.path())


def changes_along(path: SequenceOf[Node]) -> SteeringChanges:
    return tuple((n.position, n.steering) for n in path if n.steering != n.parent.steering)


def keys_of(sequence: Sequence) -> list[Key]:
    """Its keys, as a new prompt would have them."""
    return [n.token if isinstance(n.key, PromptStart) else n.key for n in sequence.node.path()]


def node_for_a_pass(sequence: Sequence) -> Node:
    """Its last node, under the key of its prompt's length if the runner now needs that."""
    engine = sequence.engine
    if not engine.runner.needs_prompt_length:
        return sequence.node
    keys = engine.path_keys(keys_of(sequence), sequence._prompt_length)
    return _steered_path(engine, keys, steering_of(sequence))


def extend(sequence: Sequence, keys: SequenceOf[Key]) -> None:
    """`append`, for any keys: pieces of images too."""
    sequence.engine.check_length(len(sequence) + len(keys), "the longer sequence")
    sequence.node = sequence.engine.tree.extend(sequence.node, keys, sequence.steering)


def as_prompt(sequence: Sequence, engine: Engine) -> EncodedPrompt:
    if engine is not sequence.engine:
        raise InputError("the sequence belongs to another model; pass its .tokens or .text")
    prompt = EncodedPrompt.of(keys_of(sequence) or [first_token(engine.vocab)])
    return replace(prompt, steering=steering_of(sequence))


def exact(key: Key) -> int | ImagePiece:
    """The key that the token would have, had its KV not been shifted."""
    return key.token if isinstance(key, Shifted | PromptStart) else key


def length_after_rewind(length: int, count: int) -> int:
    if check_integer("the number of tokens to drop", count, minimum=0) > length:
        raise InputError(f"cannot drop {count} tokens from a sequence of {length}")
    return length - int(count)
