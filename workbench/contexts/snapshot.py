"""Sequences and conversations with their KV, as a file. docs/contexts.md has the format."""

import json
from collections.abc import Mapping
from typing import Any

import torch

from workbench.contexts import snapshot_file
from workbench.contexts.conversation import (
    Chatting,
    Conversation,
    on_sequence,
    options_of,
    sequence_of,
)
from workbench.contexts.snapshot_images import SavedImages
from workbench.contexts.snapshot_steering import read_steering, write_steering
from workbench.engine.engine import Engine
from workbench.engine.sequence import Sequence, changes_along
from workbench.engine.tree import Node, Shifted
from workbench.errors import FileError, InputError, warn
from workbench.files import FilePath
from workbench.sampling.prediction import Prediction
from workbench.steering import Steering


def save(engine: Engine, path: FilePath, saved: object) -> None:
    shape, items = _taken_apart(saved)
    engine.refresh(thorough=True)
    sequences = [_checked_sequence(item, engine) for item in items]
    index: dict[Node, int] = {engine.tree.root: -1}
    parts, logits, states = [], {}, dict[Node, torch.Tensor]()
    # The longest go first, so that the last tokens of the others are computed along the way.
    for sequence in sorted(filter(len, sequences), key=len, reverse=True):
        tip = sequence.node
        new = [node for node in tip.path() if node not in index]
        kv, prediction = engine.read(new or [tip])
        parts.append(kv[: len(new)])
        states |= engine.read_checkpoints(new or [tip])
        index.update((node, number) for number, node in enumerate(new, len(index) - 1))
        logits[index[tip]] = torch.from_numpy(prediction.logits)
    nodes = list(index)[1:]
    tensors = {
        "tokens": torch.tensor([node.token for node in nodes], dtype=torch.int64),
        "parents": torch.tensor([index[node.parent] for node in nodes], dtype=torch.int64),
        "shifted": torch.tensor(
            [isinstance(node.key, Shifted) for node in nodes], dtype=torch.bool
        ),
        "kv": torch.cat(parts) if parts else torch.zeros(0, 0),
        "ends": torch.tensor(list(logits), dtype=torch.int64),
        "logits": torch.stack(list(logits.values())) if logits else torch.zeros(0, 0),
    }
    if states:
        tensors["checkpoints"] = torch.tensor([index[node] for node in states], dtype=torch.int64)
        tensors["states"] = torch.stack(list(states.values()))
    images, ends = SavedImages(), (index[sequence.node] for sequence in sequences)
    entries = [_entry(item, end, images) for item, end in zip(items, ends, strict=True)]
    images.write(nodes, contents := {"shape": shape, "items": entries}, tensors)
    write_steering(nodes, sequences, contents, tensors)
    if code := snapshot_file.code_digest(engine):
        contents["code"] = code
    snapshot_file.write(path, engine, contents, tensors)


def _taken_apart(saved: object) -> tuple[Any, list[Any]]:
    if isinstance(saved, Mapping):
        if not all(isinstance(name, str) for name in saved):
            raise InputError(f"the names in a snapshot must be strings, not {list(saved)!r:.80}")
        return list(saved), list(saved.values())
    return ("list", list(saved)) if isinstance(saved, list | tuple) else ("one", [saved])


def _checked_sequence(item: object, engine: Engine) -> Sequence:
    if isinstance(item, Conversation):
        item = sequence_of(item)
    if not isinstance(item, Sequence):
        raise InputError(
            f"a snapshot holds a sequence or a conversation, or a list or dict of them, "
            f"not {item!r:.80}"
        )
    if item.engine is not engine:
        raise InputError("a snapshot is of one model, and this sequence belongs to another")
    return item.fork()


def _entry(item: object, end: int, images: SavedImages) -> dict[str, Any]:
    if not isinstance(item, Conversation):
        return {"end": end}
    try:
        json.dumps(messages := images.plain_messages(item.messages))
    except (TypeError, ValueError) as error:
        raise InputError(f"a message holds something that JSON cannot: {error}") from error
    entry = {"end": end, "messages": messages, "overflow": item.overflow}
    return entry | ({"options": options} if (options := options_of(item)) else {})


def load(lm: Chatting, path: FilePath) -> Any:
    engine = lm.engine
    engine.check_open()
    engine.refresh(thorough=True)
    contents, tensors = snapshot_file.read(path, engine)
    columns = (tensors[name].tolist() for name in ("tokens", "parents", "shifted"))
    same_code = "code" not in contents or contents["code"] == snapshot_file.code_digest(engine)
    same_runner = snapshot_file.keeps_the_same(contents, engine)
    nodes: list[Node] = []
    pieces = (images := SavedImages()).read(engine, contents, tensors)
    of_nodes, of_items = read_steering(contents, tensors)
    for token, parent, shifted, row, steering in zip(
        *columns, tensors["kv"], of_nodes, strict=True
    ):
        if shifted:
            engine.runner.check_shifts()
        key = (
            Shifted(token, row.clone()) if shifted and same_code else pieces.get(len(nodes), token)
        )
        before = nodes[parent] if parent >= 0 else engine.tree.root
        nodes.append(engine.tree.child(before, key, steering))
    entries = zip(contents["items"], of_items, strict=True)
    items = [_item(lm, entry, nodes, images, steering) for entry, steering in entries]
    ends = zip(tensors["ends"].tolist(), tensors["logits"].numpy(), strict=True)
    known = {nodes[end]: Prediction(row.copy()) for end, row in ends}
    try:
        if not same_code:
            warn(f"{path} was saved with other hooks or settings, so its tokens are computed again")
        elif same_runner:
            engine.adopt(nodes, tensors["kv"], known)
            engine.adopt_checkpoints(_states(tensors, nodes))
    except (MemoryError, RuntimeError) as error:
        raise FileError(f"the KV in {path} could not be taken in: {error}") from error
    if isinstance(shape := contents["shape"], list):
        return dict(zip(shape, items, strict=True))
    return items if shape == "list" else items[0]


def _states(tensors: snapshot_file.Tensors, nodes: list[Node]) -> dict[Node, torch.Tensor]:
    """The recurrent states by node. Those at the items' ends come first, in case room is short."""
    if "states" not in tensors:
        return {}
    ends = set(tensors["ends"].tolist())
    saved = dict(zip(tensors["checkpoints"].tolist(), tensors["states"], strict=True))
    return {nodes[i]: saved[i] for i in sorted(saved, key=lambda i: (i not in ends, -i))}


def _item(
    lm: Chatting,
    entry: dict[str, Any],
    nodes: list[Node],
    images: SavedImages,
    steering: Steering | None,
) -> Sequence | Conversation:
    path = nodes[entry["end"]].path() if entry["end"] >= 0 else []
    changes = changes_along(path) if path else ((0, steering),)
    sequence = Sequence(lm.engine, [node.key for node in path], changes)
    if "messages" not in entry:
        return sequence
    messages = images.messages(entry["messages"])
    conversation = Conversation(lm, messages, entry["overflow"], entry.get("options"))
    return on_sequence(conversation, sequence)
