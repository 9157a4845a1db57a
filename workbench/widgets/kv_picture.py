"""An engine's KV pool as the JSON that `static/kv_diagram.js` draws."""

import itertools
from collections.abc import Hashable, Sequence

from workbench.engine.engine import Engine
from workbench.engine.sharing import QueueEntry
from workbench.engine.tree import steered_name
from workbench.text.decoder import to_text
from workbench.trace.run import Run
from workbench.trace.summary import branch_name
from workbench.widgets.formats import Json, shorten

SEQUENCES_SHOWN = 200
RUNS_SHOWN = 6
"""The most runs listed in each queue."""
_TOKENS_READ = 120


def named_ends(engine: Engine, run: Run) -> dict[str, int]:
    """The last record of each of the run's branches on this engine, by the name of its row."""
    return {
        f"branch {branch_name(output.branch)}": output.last_record
        for output in (*run.outputs, *run.pruned)
        if output.last_record is not None and output.model == engine.name
    }


def _queue(state: str, entries: list[QueueEntry]) -> Json:
    own = [entry for entry in entries if entry.state == state]
    runs = [
        {
            "name": shorten(entry.name, 200),
            "priority": f"{entry.priority:zg}",  # as text, since JSON has no infinity
            "sequences": entry.sequences,
            "tokens": entry.tokens,
            "waited": entry.waited_steps,
            "preemptions": entry.preemptions,
        }
        for entry in own[:RUNS_SHOWN]
    ]
    return {"state": state, "size": len(own), "runs": runs}


def kv_picture(engine: Engine, run: Run | None) -> Json:
    named = {}
    if run:
        placed = run.prompt.placeholders()  # a prompt's positions are its records' ids
        pieces = {at: (note.digest, i) for note, places in placed for i, at in enumerate(places)}
        for name, end in named_ends(engine, run).items():
            path = run.path(end)
            # A record has the steering of the token before it.
            steering = [record.steering for record in (*path[1:], path[-1])]
            keys = (pieces.get(record.id, record.token) for record in path)
            named[name] = list(map(steered_name, keys, steering))
    sharing = engine.sharing(named)

    def text(keys: Sequence[Hashable]) -> str:
        pieces = (engine.vocab[key] for key in keys[:_TOKENS_READ] if isinstance(key, int))
        return shorten(to_text(b"".join(pieces)), 400)

    holders = sharing.sequences
    ranked = sorted(range(len(holders)), key=lambda i: (not holders[i].name, -holders[i].last_used))
    shown = set(ranked[:SEQUENCES_SHOWN])
    row_of = list(itertools.accumulate((i in shown for i in range(len(holders))), initial=0))
    # A row with no name is called by the blocks that it shares with no named row.
    words: dict[int, list[str]] = {index: [] for index in shown}
    for stretch in sharing.stretches:
        rows = range(stretch.first, stretch.end)
        if not any(holders[index].name for index in rows):
            for index in shown.intersection(rows):
                words[index].append(text(stretch.keys))
    return {
        "capacity": sharing.capacity,
        "used": sharing.used,
        "unshared": sharing.unshared,
        "swapped": sharing.swapped,
        "queues": [_queue(state, sharing.queue) for state in ("running", "waiting", "swapped")],
        "bytesPerToken": sharing.bytes_per_token,
        "checkpoints": {
            "used": sharing.checkpoints,
            "capacity": sharing.checkpoint_capacity,
            "bytesEach": sharing.bytes_per_checkpoint,
        },
        "evicted": sharing.evicted,
        "evictions": [
            {
                "tokens": one.tokens,
                "cause": one.cause,
                "owner": one.owner and shorten(one.owner, 200),
                "text": text(one.keys),
            }
            for one in reversed(sharing.evictions)
        ],
        "hidden": len(holders) - len(shown),
        "rows": [
            {
                "name": holder.name,
                "words": words[index][:1] + words[index][1:][-1:],
                "cached": holder.cached,
                "length": holder.length,
            }
            for index, holder in enumerate(holders)
            if index in shown
        ],
        "blocks": [
            {
                "start": stretch.start,
                "tokens": len(stretch.keys),
                "text": text(stretch.keys),
                "checkpoints": stretch.checkpoints,
                "sharers": stretch.end - stretch.first,
                "rows": [row_of[stretch.first], row_of[stretch.end]],
            }
            for stretch in sharing.stretches
            if row_of[stretch.first] < row_of[stretch.end]
        ],
    }
