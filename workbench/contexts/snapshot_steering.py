"""The steering in a snapshot: each distinct one's vectors, and the nodes and items that have it."""

from collections.abc import Sequence as SequenceOf
from typing import Any

import torch

from workbench.contexts.snapshot_file import Tensors
from workbench.engine.sequence import Sequence
from workbench.engine.tree import Node
from workbench.steering import Steering

Column = list[Steering | None]


def write_steering(
    nodes: SequenceOf[Node], items: SequenceOf[Sequence], contents: dict[str, Any], tensors: Tensors
) -> None:
    """Store the steering of each node, and of each item, since an empty one has no node."""
    column = [*(node.steering for node in nodes), *(item.steering for item in items)]
    numbers = {one: i for i, one in enumerate(dict.fromkeys(filter(None, column)))}
    if numbers:
        contents["steering"] = [list(one.vectors) for one in numbers]
        tensors["steering"] = torch.tensor([numbers[one] if one else -1 for one in column])
        for one, number in numbers.items():
            tensors[f"steering {number}"] = torch.stack(list(one.vectors.values()))


def read_steering(contents: dict[str, Any], tensors: Tensors) -> tuple[Column, Column]:
    """The steering of each node, and that of each item."""
    count = len(tensors["tokens"])
    if "steering" not in contents:
        return [None] * count, [None] * len(contents["items"])
    distinct = [
        Steering(dict(zip(layers, tensors[f"steering {number}"], strict=True)))
        for number, layers in enumerate(contents["steering"])
    ]
    column = [None if number < 0 else distinct[number] for number in tensors["steering"].tolist()]
    return column[:count], column[count:]
