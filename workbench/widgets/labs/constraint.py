"""The constraint lab: a constraint, some text, and the tokens that may come next."""

import codecs
from contextlib import suppress

from workbench.constraints.constraint import Constraint, check_constraint
from workbench.constraints.regex.regex import RegexState
from workbench.constraints.state import ConstraintState, takes
from workbench.errors import WorkbenchError
from workbench.trace.summary import printable
from workbench.widgets import assets
from workbench.widgets.formats import Json
from workbench.widgets.labs import prefix_match, tabs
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
        self._tabs, self._kind, self._query = tabs.example_tabs(), "regex", ""
        if constraint is not None:
            self._open(constraint)
        self._tab.text = check_text(text)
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
        return self._tab.text

    @text.setter
    def text(self, text: str) -> None:
        self._do_text(self._kind, check_text(text))
        self._refresh()

    @property
    def state(self) -> ConstraintState | None:
        """The state after the text; None if the text is refused, or the source has an error."""
        return self._match.state if self._match and not self._match.refusal else None

    def __repr__(self) -> str:
        return f"<ConstraintLab of {self._constraint!r:.80}>"

    @property
    def _tab(self) -> tabs.Tab:
        return self._tabs[self._kind]

    def _open(self, constraint: Constraint) -> None:
        self._kind, tab = tabs.tab_for(check_constraint(constraint))
        self._tabs[self._kind] = tab

    # An edit names its tab, since the browser may have been showing another than the kernel's.

    def _do_source(self, kind: str, source: str) -> None:
        self._tabs[kind].source = source

    def _do_text(self, kind: str, text: str) -> None:
        self._tabs[kind].text, self._tabs[kind].partial = text, b""

    def _do_kind(self, kind: str) -> None:
        self._kind = kind

    def _do_query(self, query: str) -> None:
        self._query = query

    # A click can come after an edit whose result has not been drawn yet, and then no longer fit.

    def _do_append(self, token: int) -> None:
        with suppress(WorkbenchError):
            match = self._match_text(self._tab.read()[0])
            match.state.advance(token)
            is_named = takes(match.state, token)  # then its name stands for it
            self._write(match.accepted + (self.vocab if is_named else self.vocab.text_bytes)[token])
            self._query = ""

    def _do_force(self) -> None:
        with suppress(WorkbenchError):
            match = self._match_text(self._tab.read()[0])
            self._write(match.accepted + match.state.forced())

    def _write(self, data: bytes) -> None:
        self._tab.text, used = codecs.utf_8_decode(data, "replace", False)
        self._tab.partial = data[used:]

    def _match_text(self, constraint: Constraint) -> prefix_match.PrefixMatch:
        tab, start = self._tab, constraint.start(self.vocab)
        return prefix_match.match_prefix(start, tab.text.encode() + tab.partial)

    def _describe(self) -> Json:
        tab = self._tab
        scene: Json = {
            "facts": [printable(self._name), f"{len(self.vocab):,} tokens"],
            "kinds": [[kind, tabs.TITLES[kind]] for kind in self._tabs],
            "kind": self._kind,
            "source": tab.source,
            "text": tab.text,
            "partial": label(tab.partial),
            "query": self._query,
        }
        self._constraint: Constraint | None = None
        self._match: prefix_match.PrefixMatch | None = None
        try:  # automata are built as they are used, so any of these steps can find a fault
            constraint, cautions = tab.read()
            match = self._match_text(constraint)
            found = {
                "cautions": cautions,
                "verdict": prefix_match.describe_text(match, tab.text),
                "next": prefix_match.describe_next(match.state),
                "tokens": prefix_match.describe_tokens(match, self._query),
                "automaton": _automaton(match.state),
            }
        except WorkbenchError as error:
            problem = printable(tabs.without_pointer(str(error)))
            span = None if self._kind == "given" else tabs.error_span(tab.source, str(error))
            return {**scene, "error": {"problem": problem, "span": span}}
        self._constraint, self._match = constraint, match
        return {**scene, **found}


def _automaton(state: ConstraintState) -> Json | None:
    """The layout of a regex's automaton, cut down to a size that is readable."""
    if not isinstance(state, RegexState):
        return None
    max_states = _MAX_STATES
    while len((automaton := state.automaton(max_states)).edges) > _MAX_EDGES and max_states > 1:
        max_states //= 2
    return lay_out(automaton)
