"""The constraint lab: a constraint, some text, and the tokens that may come next."""

import codecs
from contextlib import suppress

from workbench.constraints.constraint import Constraint, check_constraint
from workbench.constraints.regex.regex import RegexState
from workbench.constraints.state import ConstraintState
from workbench.errors import WorkbenchError
from workbench.trace.summary import printable
from workbench.widgets import assets
from workbench.widgets.formats import Json
from workbench.widgets.labs import reading, sheets
from workbench.widgets.labs.lab import (
    DEFAULT_MODEL,
    Lab,
    VocabularySource,
    check_text,
    label,
    vocabulary_of,
)
from workbench.widgets.labs.layout import lay_out

_MAX_STATES = 40
_MAX_EDGES = 80


class ConstraintLab(Lab):
    """Type a regex, a grammar or a JSON Schema, and some text, and see what is allowed next.

    `vocab` is a Vocabulary, an LM, a hub id or a folder; no weights are read. A `constraint` of
    any other kind is shown read-only. `constraint` and `text` can be read and set.
    """

    _esm = assets.script("labs/constraint.js")
    _css = assets.styles("wb-constraint-lab", "labs/lab.css", "labs/constraint.css")

    def __init__(
        self,
        vocab: VocabularySource = DEFAULT_MODEL,
        constraint: Constraint | None = None,
        text: str = "",
    ) -> None:
        self._sheets, self._kind, self._query = sheets.example_sheets(), "regex", ""
        if constraint is not None:
            self._open(constraint)
        self._sheet.text = check_text(text)
        self.vocab, self._name = vocabulary_of(vocab)
        super().__init__()

    @property
    def constraint(self) -> Constraint | None:
        """The constraint on show; None while its source has an error."""
        return self._constraint

    @constraint.setter
    def constraint(self, constraint: Constraint) -> None:
        text = self.text
        self._open(constraint)
        self.text = text

    @property
    def text(self) -> str:
        return self._sheet.text

    @text.setter
    def text(self, text: str) -> None:
        self._do_text(self._kind, check_text(text))
        self._refresh()

    @property
    def state(self) -> ConstraintState | None:
        """The state after the text; None if the text is refused, or the source has an error."""
        return self._reading.state if self._reading and not self._reading.refusal else None

    def __repr__(self) -> str:
        return f"<ConstraintLab of {self._constraint!r:.80}>"

    @property
    def _sheet(self) -> sheets.Sheet:
        return self._sheets[self._kind]

    def _open(self, constraint: Constraint) -> None:
        self._kind, sheet = sheets.sheet_for(check_constraint(constraint))
        self._sheets[self._kind] = sheet

    # An edit names its tab, since the browser may have been showing another than the kernel's.

    def _do_source(self, kind: str, source: str) -> None:
        self._sheets[kind].source = source

    def _do_text(self, kind: str, text: str) -> None:
        self._sheets[kind].text, self._sheets[kind].partial = text, b""

    def _do_kind(self, kind: str) -> None:
        self._kind = kind

    def _do_query(self, query: str) -> None:
        self._query = query

    # A click can come after an edit whose result has not been drawn yet, and then no longer fit.

    def _do_append(self, token: int) -> None:
        with suppress(WorkbenchError):
            here = self._read()
            here.state.advance(token)
            self._write(here.accepted + self.vocab.text_bytes[token])
            self._query = ""

    def _do_force(self) -> None:
        with suppress(WorkbenchError):
            here = self._read()
            self._write(here.accepted + here.state.forced())

    def _write(self, data: bytes) -> None:
        self._sheet.text, used = codecs.utf_8_decode(data, "replace", False)
        self._sheet.partial = data[used:]

    def _read(self) -> reading.Reading:
        sheet = self._sheet
        start = sheet.build(sheet.source).start(self.vocab)
        return reading.read(start, sheet.text.encode() + sheet.partial)

    def _describe(self) -> Json:
        sheet = self._sheet
        scene: Json = {
            "facts": [printable(self._name), f"{len(self.vocab):,} tokens"],
            "kinds": [[kind, sheets.TITLES[kind]] for kind in self._sheets],
            "kind": self._kind,
            "source": sheet.source,
            "text": sheet.text,
            "partial": label(sheet.partial),
            "query": self._query,
        }
        self._constraint: Constraint | None = None
        self._reading: reading.Reading | None = None
        try:  # automata are built as they are used, so any of these steps can find a fault
            constraint, here = sheet.build(sheet.source), self._read()
            found = {
                "verdict": reading.describe_text(here, sheet.text),
                "next": reading.describe_next(here.state),
                "tokens": reading.describe_tokens(here.state, self._query),
                "automaton": _automaton(here.state),
            }
        except WorkbenchError as error:
            problem = printable(sheets.without_pointer(str(error)))
            span = None if self._kind == "given" else sheets.error_span(sheet.source, str(error))
            return {**scene, "error": {"problem": problem, "span": span}}
        self._constraint, self._reading = constraint, here
        return {**scene, **found}


def _automaton(state: ConstraintState) -> Json | None:
    """As much of a regex's automaton as can still be read."""
    if not isinstance(state, RegexState):
        return None
    most = _MAX_STATES
    while len((automaton := state.automaton(most)).edges) > _MAX_EDGES and most > 1:
        most //= 2
    return lay_out(automaton)
