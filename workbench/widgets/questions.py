"""What the browser can ask about a loom. Each answer is JSON."""

from workbench.errors import InputError
from workbench.trace.records import TokenKind, TokenRecord
from workbench.trace.run import Run
from workbench.trace.summary import printable
from workbench.trace.verdict import Verdict
from workbench.widgets.details import Details
from workbench.widgets.formats import Json
from workbench.widgets.kv_picture import kv_picture, named_ends
from workbench.widgets.labs.lookup import named_tokens
from workbench.widgets.loom import Loom

_SIGNS = str.maketrans("·↵→", " \n\t")


class Answers:
    def __init__(self, loom: Loom, *, explained: bool = False) -> None:
        self._loom, self._explained = loom, explained
        self._details: dict[int, Details] = {}

    def detail(self, node: int) -> Json:
        _, index, record = self._loom.nodes[node]
        run = self._loom.runs[index]
        if index not in self._details or self._details[index].run is not run:
            self._details[index] = Details(run, explained=self._explained)
        return self._details[index].of(record)

    def details(self, most: int | None = None) -> Json:
        """By node. Generated tokens come first, so that a long prompt does not use up `most`."""
        nodes = self._loom.nodes
        ids = sorted(range(len(nodes)), key=lambda i: nodes[i].record.kind == TokenKind.PROMPT)
        return {str(node): self.detail(node) for node in ids[:most]}

    def why(self, run: int, node: int, token: int | str) -> Json:
        run, record = self._loom.locate(run, node)
        verdict, remark = _typed(self._loom.runs[run], record, token)
        can_branch = verdict.can_branch and verdict.token not in (None, record.token)
        sentence = printable(remark + verdict.sentence)
        return {"token": verdict.token, "sentence": sentence, "canBranch": can_branch}

    def kv(self, run: int) -> Json:
        shown, node_of = self._loom.runs[run], self._loom.node_of[run]
        if shown.approximate:
            raise InputError("an approximate run does not keep its model; use wb.KVView(lm)")
        if shown._replayer is None or (lm := shown._replayer.lm) is None:
            raise InputError("the KV pool is the model's, and this run is without its model")
        ends = {name: node_of[end] for name, end in named_ends(lm.engine, shown).items()}
        return kv_picture(lm.engine, shown) | {"nodes": ends}


def _typed(run: Run, record: TokenRecord, token: int | str) -> tuple[Verdict, str]:
    """The verdict on an id or a typed text, and what to say first about how that was read."""
    if not isinstance(token, str):
        return run.why(record, token), ""
    if record.draw is None or (record.candidates and record.candidates.find(token)):
        return run.why(record, token), ""
    tokens = named_tokens(run.revisit(record).vocab, token.translate(_SIGNS))
    remark = f"{token!r:.60} is {len(tokens)} tokens. Of the first: " * (len(tokens) > 1)
    return run.why(record, tokens[0]), remark
