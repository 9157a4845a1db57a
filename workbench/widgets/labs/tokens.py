"""The token lab: a text as tokens and bytes, and what healing changes at its end."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np

from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.lm import LM
from workbench.text import healing
from workbench.text.prompt import encode_prompt
from workbench.trace.summary import printable
from workbench.widgets import assets
from workbench.widgets.characters import unfinished_in
from workbench.widgets.formats import Json, share, shorten
from workbench.widgets.labs import alignment, continuations
from workbench.widgets.labs.continuations import HealingPath
from workbench.widgets.labs.lab import (
    DEFAULT_MODEL,
    Lab,
    VocabularySource,
    check_text,
    label,
    token_json,
    vocabulary_of,
)

_TOKENS_SHOWN = 400
_CHANGES_LISTED = 12
_REPLACEMENTS_SHOWN = 20
_CONTINUATIONS_SHOWN = 8
_CONTEXT_SHOWN = 5


class TokenLab(Lab):
    """Type a text, and see the tokens that a prompt of it becomes, and what healing does to them.

    `vocab` is a Vocabulary, a hub id or a folder, or an LM, which adds the model's probabilities.
    `text` can be read and set.
    """

    _esm = assets.script("labs/tokens.js")
    _css = assets.styles("wb-token-lab", "labs/lab.css", "labs/tokens.css")

    def __init__(self, vocab: VocabularySource = DEFAULT_MODEL, text: str = "") -> None:
        self._text = check_text(text)
        self._lm = vocab if isinstance(vocab, LM) else None
        self._holds_model = self._lm is not None
        self.vocab, self._name = vocabulary_of(vocab)
        super().__init__()

    @property
    def text(self) -> str:
        return self._text

    @text.setter
    def text(self, text: str) -> None:
        self._text = check_text(text)
        self._refresh()

    @property
    def tokens(self) -> list[int]:
        """The text, encoded as a prompt is."""
        # The lab shows what is dropped, so it needs no warning.
        with warnings.catch_warnings(action="ignore", category=WorkbenchWarning):
            return encode_prompt(self.vocab, self._text).tokens if self._text else []

    @property
    def tail(self) -> list[int]:
        """The final tokens, which healing takes back."""
        return healing.open_tail(self.vocab, self.tokens)

    def __repr__(self) -> str:
        return f"<TokenLab of {self._text!r:.80}>"

    def _do_text(self, text: str) -> None:
        self._text = text

    def _describe(self) -> Json:
        scene: Json = {
            "facts": [printable(self._name), f"{len(self.vocab):,} tokens"],
            "text": self._text,
        }
        try:  # if the model fails, as on a text that is too long for it, the tokens still show
            tokens = self.tokens
            tail = healing.open_tail(self.vocab, tokens)
            scene["spelling"] = self._alignment(tokens, len(tail))
            scene["healing"] = self._healing(tokens, tail)
            if self._lm and tokens:
                scene["model"] = self._model(self._lm, tokens, tail)
        except WorkbenchError as error:
            scene["error"] = printable(str(error))
        return scene

    def _alignment(self, tokens: list[int], taken_back: int) -> Json:
        seen = alignment.decode_tokens(self.vocab, tokens)
        changes = list(alignment.changes(self.vocab, self._text, seen))
        groups = list(
            itertools.islice(alignment.groups(self.vocab, tokens, changes), _TOKENS_SHOWN)
        )

        def listed(parts: list[str]) -> list[str]:
            distinct = list(dict.fromkeys(filter(None, parts)))[:_CHANGES_LISTED]
            return [shorten(label(alignment.raw(part)), 40) for part in distinct]

        return {
            "counts": {
                "character": len(self._text),
                "byte": len(self._text.encode()),
                "token": len(tokens),
            },
            "groups": groups,
            "hidden": len(tokens) - sum(len(group["tokens"]) for group in groups),
            "tail_from": len(tokens) - taken_back,
            "dropped": listed([change.dropped for change in changes]),
            "added": listed([change.added for change in changes]),
        }

    def _healing(self, tokens: list[int], tail: list[int]) -> Json:
        """For each token of the tail, the tokens that could replace it and all after it."""
        rows, start = [], len(tokens) - len(tail)
        for count, own in enumerate(tail):
            others = np.flatnonzero(healing.rewrites(self.vocab, tail[count:]).mask)
            others = others[others != own]
            pending = unfinished_in(self.vocab, tokens[: start + count])
            new = [
                token_json(self.vocab, t, pending) for t in others[:_REPLACEMENTS_SHOWN].tolist()
            ]
            old = self._tokens_json(tokens, start + count)
            rows.append({"old": old, "count": len(others), "new": new})
        return {
            "cut": start > _CONTEXT_SHOWN,
            "kept": self._tokens_json(tokens[:start], max(0, start - _CONTEXT_SHOWN)),
            "tail": self._tokens_json(tokens, start),
            "rows": [row for row in rows if row["count"]],
        }

    def _model(self, lm: LM, tokens: list[int], tail: list[int]) -> Json:
        plain = HealingPath(
            len(tail), continuations.next_token(lm, tokens, self.vocab.table.drawable)
        )
        paths = continuations.healed(lm, tokens, tail)
        return {
            "plain": self._likeliest([plain], tokens, tail),
            "healed": self._likeliest(paths, tokens, tail),
            "unchanged": share(paths[-1].probabilities.sum()),
        }

    def _likeliest(
        self, paths: list[HealingPath], tokens: list[int], tail: list[int]
    ) -> list[Json]:
        table = np.stack([path.probabilities for path in paths])
        rows = []
        for index in np.argsort(-table, axis=None, kind="stable")[:_CONTINUATIONS_SHOWN].tolist():
            path, token = divmod(index, len(self.vocab))
            repeated = tail[: paths[path].repeated]
            new = self.vocab.table.join([*repeated, token])[len(self.vocab.table.join(tail)) :]
            text = new.decode(errors="ignore")
            before = tokens[: len(tokens) - len(tail) + len(repeated)]
            pending = unfinished_in(self.vocab, before)
            if table[path, token] > 0:
                rows.append(
                    {
                        "repeated": self._tokens_json(before, len(before) - len(repeated)),
                        "token": token_json(self.vocab, token, pending),
                        "replaces": len(repeated) < len(tail),
                        "probability": share(table[path, token]),
                        "adds": text if text.encode() == new else "",
                    }
                )
        return rows

    def _tokens_json(self, tokens: Sequence[int], start: int) -> list[Json]:
        """The tokens from `start` on. Those before tell which character a partial one is of."""
        return [
            token_json(self.vocab, tokens[i], unfinished_in(self.vocab, tokens[:i]))
            for i in range(start, len(tokens))
        ]
