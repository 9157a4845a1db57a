"""The format: which part of a Run goes where.

Names are listed here and not taken from the classes, so that a class can change and files not.
Version 2 is version 1 with the branch paths and the pruned outputs front-coded.
Version 3 adds kinds of values, and a list `read` of what a constraint made of some outputs.
Version 4 adds the options of chat models, and `replies`: the parts of the outputs that have any.
Version 5 adds steering, and the `lens` of the records that have one.
Version 6 adds the settings `top_logprobs`, `token_budget`, `speculate` and `copies`.
"""

import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from workbench.chat.reply import Reply, Section, ToolCall
from workbench.constraints.constraint import Constraint, stored_form
from workbench.errors import WorkbenchError
from workbench.sampling.stopping import FinishReason
from workbench.sampling.summary import ROW
from workbench.text.images import ImageNote
from workbench.text.prompt import Chat, EncodedPrompt
from workbench.trace.candidates import Candidates
from workbench.trace.records import (
    Effect,
    Event,
    LensRecord,
    MaskRecord,
    MaskSource,
    Output,
    PhaseSeconds,
    QueueRecord,
    StageRecord,
    StepRecord,
    TokenKind,
    TokenRecord,
    Usage,
    as_read,
    deferred_output,
)
from workbench.trace.run import Run
from workbench.trace.storage.prefixes import FrontCoded, float_bits, front_code
from workbench.trace.storage.values import comes_back_the_same, describe_value
from workbench.trace.unsaved import Unsaved

Plain = dict[str, Any]
Fields = dict[str, Callable[[Any], Any] | None]
"""Each field's name, and what makes its value from what was read."""


def _as_is(names: str) -> Fields:
    return dict.fromkeys(names.split())


_RUN = _as_is("model seed program settings environment variables error paused traced")
_USAGE = _as_is(
    "prompt_tokens sampled_tokens forced_tokens computed_tokens cached_tokens unshared_tokens "
    "forward_passes seconds time_to_first_token"
)
_LATER_USAGE = ("recomputed_tokens", "guessed_tokens", "used_guesses")
"""A file may lack these, which then read as 0."""
_OUTPUT: Fields = {
    **_as_is("text tokens logprobs branch last_record data constraint annotations pruned model"),
    "finish_reason": FinishReason,
}
_RECORD: Fields = {
    **_as_is(
        "id parent branch step position token data backtracked logprob sampled_logprob entropy "
        "vocab_size mask_size mask_kept mask_schedule note draw constraint constrained_bytes "
        "options option annotations"
    ),
    "kind": TokenKind,
    "masks": lambda masks: tuple(MaskRecord(MaskSource(source), text) for source, text in masks),
    "stages": lambda stages: tuple(StageRecord(*stage) for stage in stages),
}
_STEP: Fields = {
    **_as_is(
        "batch_size forward_passes computed_tokens reused_tokens overlapped_seconds evicted_tokens"
    ),
    "seconds": PhaseSeconds,
    "queue": lambda queue: queue and QueueRecord(*queue),
}
_REPLY: Fields = {
    **_as_is("thinking answer problem unfinished messages is_call"),
    "tool_calls": lambda calls: tuple(ToolCall(*call) for call in calls),
    "sections": lambda sections: tuple(
        Section(kind, start, end, call and ToolCall(*call)) for kind, start, end, call in sections
    ),
}
_CHAT_OPTIONS = {"think", "tool_choice", "tools", "template_options", "date"}
_EVENT = _as_is("step branch text after")
_TABLES: dict[str, tuple[Callable[..., Any], Fields]] = {
    "outputs": (Output, _OUTPUT),
    "pruned": (Output, _OUTPUT),
    "records": (TokenRecord, _RECORD),
    "step_records": (StepRecord, _STEP),
    "printed": (Event, _EVENT),
    "actions": (Event, _EVENT),
    "effects": (Effect, _as_is("branch outcome raised")),
}
_WITH_BRANCH = ("outputs", "pruned", "records", "printed", "actions", "effects")
_FRONT_CODED = {"text": None, "tokens": None, "logprobs": float_bits, "data": None}
"""The columns of `pruned` that version 2 front-codes, each with the key that it is compared by."""
MIN_SHARED = 10_000
"""A run that repeats fewer tokens and fork ordinals stays in version 1, for older releases."""


def _column(name: str, values: list[Any]) -> Any:
    """A column with few distinct values, one of them a whole grammar, lists each value once."""
    if name == "outcome":  # a replay must get exactly what the run got, or refuse
        return [v if comes_back_the_same(v) else Unsaved(describe_value(v)) for v in values]
    if name != "constraint":
        return values
    distinct = {id(value): value for value in values}
    index = {key: number for number, key in enumerate(distinct)}
    return {"distinct": list(distinct.values()), "index": [index[id(value)] for value in values]}


def _values(column: Any, convert: Callable[[Any], Any] | None) -> Iterable[Any]:
    values: list[Any] = column
    if isinstance(column, dict):
        values = [column["distinct"][index] for index in column["index"]]
    return map(convert, values) if convert else values


def flatten(run: Run) -> tuple[Plain, np.ndarray]:
    """The run as dicts and columns; and the candidates of all its records as one array."""
    plain: Plain = {name: getattr(run, name) for name in _RUN}
    plain["prompt"] = {"tokens": run.prompt.tokens, "roles": run.prompt.roles}
    if run.prompt.images:
        plain["prompt"]["images"] = [
            {"position": at, **asdict(note)} for at, note in run.prompt.images
        ]
    if run.prompt.chat:
        plain["prompt"]["messages"] = list(run.prompt.chat.messages)
    if run.prompt.steering:
        plain["prompt"]["steering"] = run.prompt.steering
    plain["usage"] = {name: getattr(run.usage, name) for name in (*_USAGE, *_LATER_USAGE)}
    for table, (_, fields) in _TABLES.items():
        rows = getattr(run, table)
        plain[table] = {name: _column(name, [getattr(r, name) for r in rows]) for name in fields}
    notes = [
        [table, row, output.escaped, refusal]
        for table in ("outputs", "pruned")
        for row, output in enumerate(getattr(run, table))
        if (refusal := _refusal(output)) is not None or output.escaped is not None
    ]
    if notes:
        plain["read"] = notes
    replies = [
        [table, row, {name: getattr(output.reply, name) for name in _REPLY}]
        for table in ("outputs", "pruned")
        for row, output in enumerate(getattr(run, table))
        if output.reply
    ]
    if replies:
        plain["replies"] = replies
    plain |= _inside(run.records) | _by_token(run)
    groups = [record.candidates for record in run.records if record.candidates]
    spellings: dict[bytes, int] = {}
    plain["candidates"] = {
        "counts": [len(record.candidates or ()) for record in run.records],
        "index": [spellings.setdefault(d, len(spellings)) for one in groups for d in one.data],
        "distinct": list(spellings),
    }
    return plain, np.concatenate([np.zeros(0, ROW), *(group.table for group in groups)])


def _inside(records: Sequence[TokenRecord]) -> Plain:
    """The columns `steering` and `lens`, unless they are empty."""
    plain: Plain = {}
    if any(record.steering for record in records):
        known: dict[object, int] = {}
        index = [known.setdefault(record.steering, len(known)) for record in records]
        plain["steering"] = {"distinct": list(known), "index": index}
    if any(record.lens for record in records):
        plain["lens"] = [[list(layer) for layer in record.lens] for record in records]
    return plain


def _by_token(run: Run) -> Plain:
    """What each output, the pruned ones last, has for each token beside its id and logprob."""
    plain: Plain = {}
    outputs = [*run.outputs, *run.pruned]
    ends = [list(output.token_ends) for output in outputs if output.token_ends is not None]
    if len(ends) == len(outputs):
        plain["token_ends"] = front_code(ends)
    if "top_logprobs" in run.settings:
        tops = (output.top_logprobs or () for output in outputs)
        plain["top_logprobs"] = [[list(map(list, top.items())) for top in own] for own in tops]
    return plain


def version_of(run: Run, plain: Plain) -> int:
    """The oldest version that has a flattened run's lists and options.

    Older readers pass over a prompt's messages, a reply's `problem` and `token_ends`, and lose
    nothing by it.
    """
    if run.settings.keys() & {"top_logprobs", "token_budget", "speculate", "copies"}:
        return 6
    if "lens" in plain or "layers" in run.settings:
        return 5
    replies = (output.reply for output in (*run.outputs, *run.pruned) if output.reply)
    has_parts = any(reply._replace(problem=None) != Reply() for reply in replies)
    if has_parts or run.settings.keys() & _CHAT_OPTIONS:
        return 4
    return 3 if "read" in plain else 1


def _refusal(output: Output) -> str | None:
    """Why a class refuses a text that the constraint will accept once a file has lost the class."""
    constraint = output.constraint
    if isinstance(constraint, Constraint) and (stored := stored_form(constraint)) is not constraint:
        try:
            constraint.parse(as_read(output))
        except WorkbenchError as error:
            return str(error) if stored.matches(as_read(output)) else None
    return output.refusal


def compact(plain: Plain) -> int:
    """Turn a flattened run into version 2 if that pays, and return the version that it is in."""
    paths = dict.fromkeys(path for table in _WITH_BRANCH for path in plain[table]["branch"])
    branches = front_code([list(path) for path in paths])
    pruned = {name: front_code(plain["pruned"][name], key) for name, key in _FRONT_CODED.items()}
    if sum(branches["shared"]) + sum(pruned["tokens"]["shared"]) < MIN_SHARED:
        return 1
    numbers = {path: number for number, path in enumerate(paths)}
    for table in _WITH_BRANCH:
        plain[table]["branch"] = [numbers[path] for path in plain[table]["branch"]]
    plain["branches"] = branches
    plain["pruned"] |= pruned
    return 2


def _rows(table: Plain, fields: Fields) -> Iterator[Plain]:
    columns = [_values(table[name], convert) for name, convert in fields.items()]
    return (dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True))


def _share_branches(plain: Plain) -> None:
    """Replace each branch's number by its path, which is one tuple for all its rows."""
    coded = FrontCoded(**plain["branches"])
    paths = {number: tuple(coded[number]) for number in range(len(coded))}
    for table in _WITH_BRANCH:
        plain[table]["branch"] = [paths[number] for number in plain[table]["branch"]]


def _deferred_outputs(table: Plain, ends_of: Callable[[int], Sequence[int] | None]) -> list[Output]:
    """Outputs that are not spelled out until they are read, since all together are quadratic."""
    coded = {name: FrontCoded(**table[name]) for name in _FRONT_CODED}
    if any(len(column) != len(table["branch"]) for column in coded.values()):
        raise ValueError("the sequences do not fit the pruned outputs")

    def read(row: int, name: str) -> Any:
        return ends_of(row) if name == "token_ends" else coded[name][row]

    rows = _rows(table, {name: _OUTPUT[name] for name in _OUTPUT if name not in coded})
    return [deferred_output(partial(read, row), **others) for row, others in enumerate(rows)]


def build(plain: Plain, candidates: np.ndarray) -> Run:
    tables: Plain = {}
    steps = plain["step_records"]
    steps.setdefault("queue", [None] * len(steps["seconds"]))  # the column is optional
    ends = FrontCoded(**plain["token_ends"]) if "token_ends" in plain else None
    kept, pruned = (len(plain[table]["branch"]) for table in ("outputs", "pruned"))
    if ends is not None and len(ends) != kept + pruned:
        raise ValueError("the tokens' ends do not fit the outputs")
    if "branches" in plain:  # version 2
        _share_branches(plain)
        tables["pruned"] = _deferred_outputs(
            plain["pruned"], lambda row: None if ends is None else array("i", ends[kept + row])
        )
    for table, (kind, fields) in _TABLES.items():
        if table not in tables:
            tables[table] = [kind(**row) for row in _rows(plain[table], fields)]
    for row, output in enumerate([*tables["outputs"], *tables["pruned"]]):
        if ends is not None and "token_ends" in vars(output):  # else it is deferred
            vars(output)["token_ends"] = array("i", ends[row])
        if "top_logprobs" in plain:
            vars(output)["top_logprobs"] = list(map(dict, plain["top_logprobs"][row]))
    for table, row, escaped, refusal in plain.get("read", ()):
        vars(tables[table][row]).update(escaped=escaped, refusal=refusal)
    for table, row, reply in plain.get("replies", ()):
        parts = {name: own(reply[name]) if own else reply[name] for name, own in _REPLY.items()}
        vars(tables[table][row])["reply"] = Reply(**parts)
    images = tuple(
        (one.pop("position"), ImageNote(**one)) for one in plain["prompt"].get("images", ())
    )
    given = plain["prompt"]
    chat = Chat(tuple(given["messages"])) if "messages" in given else None
    steering = given.get("steering", ())
    prompt = EncodedPrompt(given["tokens"], given["roles"], (), images, chat, steering)
    later = {name: plain["usage"].get(name, 0) for name in _LATER_USAGE}
    usage = Usage(**{name: plain["usage"][name] for name in _USAGE}, **later)
    run = Run(prompt=prompt, usage=usage, **{name: plain[name] for name in _RUN}, **tables)
    _deal_candidates(run.records, plain["candidates"], candidates)
    if "steering" in plain:
        for record, steering in zip(run.records, _values(plain["steering"], None), strict=True):
            record.steering = steering
    if "lens" in plain:
        for record, layers in zip(run.records, plain["lens"], strict=True):
            record.lens = tuple(LensRecord(*layer) for layer in layers)
    _check_tree(run)
    return run


def _deal_candidates(records: Sequence[TokenRecord], plain: Plain, table: np.ndarray) -> None:
    data = list(_values(plain, None))
    if table.dtype != ROW or not len(table) == len(data) == sum(plain["counts"]):
        raise ValueError("the candidates do not fit the records")
    bounds = itertools.pairwise(itertools.accumulate(plain["counts"], initial=0))
    for record, (start, end) in zip(records, bounds, strict=True):
        if end > start:
            record.candidates = Candidates(table[start:end], tuple(data[start:end]))


def _check_tree(run: Run) -> None:
    for index, record in enumerate(run.records):
        rooted = record.parent is None or 0 <= record.parent < index
        if record.id != index or not rooted or not 0 <= record.step <= len(run.step_records):
            raise ValueError(f"record {index} does not fit the tree")
    for output in (*run.outputs, *run.pruned):
        if output.last_record is not None and not 0 <= output.last_record < len(run.records):
            raise ValueError("an output ends at no record")
