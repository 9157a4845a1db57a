"""The labs' base class, its protocol with the browser, and helpers for showing tokens.

The kernel alone writes a lab's state. The browser sends a batch of edits, and is answered with a
scene: all that it has to draw, as JSON. It sends the next batch only after that answer, and until
then a newer edit replaces an older one of its kind. So the kernel never works through a backlog.
"""

import os
from collections.abc import Sequence

import traitlets

from workbench.errors import InputError
from workbench.lm import LM
from workbench.text.decoder import to_bytes, to_label
from workbench.text.hub import Source
from workbench.text.vocabulary import Vocabulary
from workbench.trace.summary import printable
from workbench.widgets.characters import split_label
from workbench.widgets.formats import Json
from workbench.widgets.lifetime import Widget

VocabularySource = Vocabulary | LM | Source

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONTEXT_CHARACTERS = 160


class Lab(Widget):
    """The base of the widgets that take edits from the browser and answer with a scene.

    A subclass writes `_describe`, and a method `_do_x` for each edit `x` that it takes.
    """

    _scene = traitlets.Dict().tag(sync=True)

    def __init__(self) -> None:
        super().__init__(_scene=self._describe())
        self.on_msg(self._receive)

    def _describe(self) -> Json:
        raise NotImplementedError

    def _refresh(self) -> None:
        self._scene = self._describe()

    def _receive(self, _widget: object, message: Json, _buffers: object) -> None:
        scene = self._scene
        try:
            for name, arguments in message["edits"]:
                getattr(self, f"_do_{name}")(**arguments)
            scene = self._describe()
        finally:  # even after an interrupt, or the browser would wait for ever
            self._scene = {**scene, "answers": message["ticket"]}


def vocabulary_of(source: VocabularySource) -> tuple[Vocabulary, str]:
    """The vocabulary, and a name for it."""
    if isinstance(source, Vocabulary):
        return source, source.tokenizer.source.name_or_path if source.tokenizer else ""
    if isinstance(source, LM):
        return source.vocab, source.engine.name
    if isinstance(source, str | os.PathLike):
        return Vocabulary.load(source), os.fspath(source)
    raise InputError(
        f"a lab's first argument is a Vocabulary, an LM, a hub id or a folder, not {source!r:.80}"
    )


def check_text(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"text must be a string, not {text!r:.80}")
    to_bytes(text)
    return text


def context_text(vocab: Vocabulary, tokens: Sequence[int]) -> str:
    """The end of the text that comes before a draw."""
    text = vocab.decode(tokens, control=True)
    return "…" * (len(text) > _CONTEXT_CHARACTERS) + printable(text[-_CONTEXT_CHARACTERS:])


def label(data: bytes) -> str:
    return printable(to_label(data))


def token_json(vocab: Vocabulary, token: int, pending: bytes | None = None) -> Json:
    """Given the `pending` start of a character, or b"", a partial token reads as characters."""
    found = {"id": int(token), "label": label(vocab[token]), "control": token in vocab.control_ids}
    split = None if pending is None else split_label(pending, vocab[token])
    return found | {"split": split} if split else found
