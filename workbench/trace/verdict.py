"""Why a token could or could not come at a step, in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.constraints.binding import byte_vocabulary, token_names
from workbench.constraints.constraint import Constraint
from workbench.constraints.named_tokens import Escaped, escape, name_for_id
from workbench.constraints.state import ConstraintState, refusal_of
from workbench.errors import InputError
from workbench.text.decoder import to_label
from workbench.text.vocabulary import Vocabulary, spellings
from workbench.trace.candidates import Candidate, Role
from workbench.trace.records import MaskRecord, MaskSource, TokenKind, TokenRecord
from workbench.trace.summary import percent
from workbench.trace.unsaved import Unsaved

_NOT_DRAWN = {
    TokenKind.PROMPT: "is part of the prompt",
    TokenKind.FORCED: "was forced",
    TokenKind.HEALED: "was put back by healing",
    TokenKind.CHOSEN: "starts an option that was chosen",
}


@dataclass(frozen=True)
class Verdict:
    """What became of a token at one step. `print` it for a sentence."""

    token: int | None
    """Its id. None if it was given as text, where nothing was drawn."""
    text: str
    probability: float
    """Under the model; NaN if unknown."""
    sampled_probability: float
    """In the draw; NaN if there was none."""
    removed_by: str | None
    """A stage's name, or a mask's source: controller, constraint, healing, retry or padding."""
    can_branch: bool
    """Whether `run.branch` takes it. A stage's verdict can be overruled, but not a mask's."""
    sentence: str

    def __str__(self) -> str:
        return self.sentence


def named_token(vocab: Vocabulary, text: str) -> int | None:
    """The id of the one token that has this text, or of the control token with this name."""
    for control in sorted({*vocab.control_ids, *vocab.eos_ids}):
        if to_label(vocab[control]) == text:
            return control
    found = spellings(vocab, text.encode(errors="replace"))
    return found[0] if found and to_label(vocab[found[0]]) == text else None


def one_token(vocab: Vocabulary, token: int | str) -> int:
    """An id, checked; or `named_token`, which must find one."""
    if not isinstance(token, str):
        return vocab.table.check([token])[0]
    if not token:
        raise InputError("the text is empty")
    if (found := named_token(vocab, token)) is not None:
        return found
    pieces = [to_label(vocab[piece]) for piece in vocab.encode(token)]
    spelt = ", ".join(map(repr, pieces[:8]))
    raise InputError(f"{token!r:.80} is not one token but {len(pieces)}: {spelt}; give the first")


def _quoted(token: TokenRecord | Candidate) -> str:
    """A token's text in quotes; or its bytes, if they are not whole characters."""
    return repr(token.text if to_label(token.data).encode() == token.data else token.data)


def not_drawn(record: TokenRecord) -> str:
    """Why a record had no draw, as a clause."""
    if record.taken:
        by = "the run was branched with" if record.kind == TokenKind.CHOSEN else "the search took"
        return f"{by} {_quoted(record)}"
    return f"nothing was drawn here, since {_quoted(record)} {_NOT_DRAWN[record.kind]}"


def option_verdict(record: TokenRecord, token: int | str) -> Verdict | None:
    """The verdict on one of the options of a `select`, if that is what `token` is."""
    scores = dict(record.options)
    if record.option is None or not isinstance(token, str) or token not in scores:
        return None
    taken, best = record.options[record.option]
    sentence = f"The option {token!r} scored {scores[token]:.2f}, and "
    sentence += "was taken." if token == taken else f"{taken!r} was taken with {best:.2f}."
    return Verdict(None, token, math.nan, math.nan, None, True, sentence)


class Verdicts:
    """Gives the verdicts of one run. It needs no model and no tokenizer."""

    def __init__(self, records: Sequence[TokenRecord]) -> None:
        self._records = records
        self._states: dict[int, ConstraintState] = {}

    def of(self, record: TokenRecord, candidate: Candidate) -> Verdict:
        """The verdict on a candidate of a record."""
        name, model = _quoted(candidate), math.exp(candidate.logprob)
        drawn, removed_by, masked = math.exp(candidate.sampled_logprob), None, False
        if candidate.removed_at is not None and record.mask_size is not None:
            masked = candidate.removed_at < len(record.masks)
            removed_by, sentence = self._removal(record, candidate, candidate.removed_at)
        elif record.mask_size is None and (refusal := self._refusal(record, candidate)):
            masked, removed_by, sentence = True, "constraint", refusal
        elif record.draw is None:
            sentence = ""
        elif record.mask_size is None:
            sentence = f"The model gave {name} {percent(model)}. No mask was made."
        else:
            sentence = _survival(record, candidate)
        if record.draw is None:
            link = "and" if record.taken and candidate.token == record.token else "but"
            opening = f"The model gave {name} {percent(model)}, {link} {not_drawn(record)}."
            sentence = f"{opening} {sentence}".rstrip()
        can_branch = record.is_choice and not masked and candidate.logprob > -math.inf
        return Verdict(
            candidate.token, candidate.text, model, drawn, removed_by, can_branch, sentence
        )

    def of_unknown(self, record: TokenRecord, token: int | str) -> Verdict:
        """The verdict on a token that is no candidate, where nothing was drawn."""
        reason, removed_by = not_drawn(record), None
        sentence = f"{reason[0].upper()}{reason[1:]}."
        state = self._state(record) if isinstance(token, str) else None
        if state and (refusal := refusal_of(state, str(token))):
            removed_by = "constraint"
            sentence += f" The constraint refuses {token!r}: {refusal}"
        known = None if isinstance(token, str) else token
        return Verdict(known, str(token), math.nan, math.nan, removed_by, False, sentence)

    def _removal(self, record: TokenRecord, candidate: Candidate, level: int) -> tuple[str, str]:
        """The name of the mask or stage that removed a candidate, and a sentence on it."""
        if level < len(record.masks):
            mask = record.masks[level]
            return mask.source, self._masking(record, candidate, mask)
        stage = record.stages[level - len(record.masks)]
        return stage.name, _stage_removal(candidate, stage.name, stage.size)

    def _masking(self, record: TokenRecord, candidate: Candidate, mask: MaskRecord) -> str:
        name = _quoted(candidate)
        if mask.source == MaskSource.CONSTRAINT:
            return self._refusal(record, candidate) or f"The constraint refuses {name}."
        return {
            MaskSource.CONTROLLER: f"The controller's mask, {mask.description}, leaves out {name}.",
            MaskSource.HEALING: f"Healing leaves out {name}: {mask.description}.",
            MaskSource.RETRY: f"{name} is banned: it leads to a value that was already refused.",
            MaskSource.PADDING: f"The id {candidate.token} is padding, not a token.",
        }[mask.source]

    def _refusal(self, record: TokenRecord, candidate: Candidate) -> str | None:
        """What the record's constraint has against the candidate, if anything."""
        if (state := self._state(record)) is None:
            return None
        assert isinstance(record.constraint, Constraint)
        is_text = candidate.role == Role.TEXT
        data = _as_read(record.constraint, candidate.token, candidate.data, is_text)
        if candidate.role == Role.EOS and state.complete:
            return None
        if is_text or data != candidate.data:
            reason = refusal_of(state, data)
        elif candidate.role == Role.EOS:
            reason = refusal_of(state, None)
        else:
            reason = "a control token is not text."
        return reason and f"The constraint refuses {_quoted(candidate)}: {reason}"

    def _state(self, record: TokenRecord) -> ConstraintState | None:
        """The constraint's state before the record, over single bytes."""
        if record.constraint is None or isinstance(record.constraint, Unsaved):
            return None
        if record.id not in self._states:
            constraint, missing, before = record.constraint, record.constrained_bytes, record
            state, pieces = constraint.start(byte_vocabulary()), []
            while missing > 0 and before.parent is not None:
                before = self._records[before.parent]
                # A healed token starts with bytes from before the constraint.
                pieces.append(_as_read(constraint, before.token, before.data[-missing:], True))
                missing -= len(before.data)
                if before.id in self._states and before.constrained_bytes == missing:
                    state = self._states[before.id]
                    break
            for piece in reversed(pieces):
                state = state.feed(piece)
            self._states[record.id] = state
        return self._states[record.id]


def _as_read(constraint: Constraint, token: int, data: bytes, is_text: bool) -> bytes:
    """What a constraint reads for a token, as far as can be told with no vocabulary."""
    if not (names := token_names(constraint)):
        return data
    for name in (name_for_id(token), to_label(data)):
        if name in names and (names[name] or not is_text):
            return Escaped(escape(name))
    return Escaped(data)


def _survival(record: TokenRecord, candidate: Candidate) -> str:
    name = _quoted(candidate)
    if candidate.sampled_logprob == -math.inf:
        return f"The model gives {name} no probability."
    model, drawn = (percent(math.exp(x)) for x in (candidate.logprob, candidate.sampled_logprob))
    chances = f"{model} under the model and {drawn} in the draw"
    if candidate.token != record.token:
        return f"Nothing removed {name}: it had {chances}, but {_quoted(record)} came."
    return f"{name} was {'chosen' if record.kind == TokenKind.CHOSEN else 'drawn'}, with {chances}."


def _stage_removal(candidate: Candidate, stage: str, size: int) -> str:
    before = percent(candidate.reached)
    removal = f"{stage} removed {_quoted(candidate)}, which had {before} before this stage"
    if not size:
        return f"{removal}. It kept nothing."
    kept = "The one token that it kept" if size == 1 else f"The least of the {size:,} that it kept"
    return f"{removal}. {kept} had {percent(candidate.cutoff)}."
