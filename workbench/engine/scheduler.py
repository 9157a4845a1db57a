"""Which tokens run in the next step, and what is evicted to make room for them."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.engine.request import Request
from workbench.engine.tree import Node, PrefixTree


class Work(NamedTuple):
    request: Request
    nodes: list[Node]
    """The nodes to run for it, by position. Those that an earlier request runs are left out."""


def schedule(
    tree: PrefixTree, requests: Sequence[Request], budget: int
) -> tuple[list[Work], list[Node]]:
    """Up to `budget` tokens, first come first served; and the nodes evicted for them.

    Only the first request may evict what a waiting one needs. It therefore always gets on,
    and the others do not push each other out.
    """
    work = _select(requests, budget, room=tree.capacity)
    if _slots_needed(work) <= tree.free:
        return work, []
    tips = [request.tip for request in requests]
    evicted = tree.evict(_slots_needed(work) - tree.free, keep=resident_ends(tips))
    evicted += tree.evict(_slots_needed(work[:1]) - tree.free, keep=resident_ends(tips[:1]))
    return _select(requests, budget, room=tree.free), evicted


def _select(requests: Sequence[Request], budget: int, room: int) -> list[Work]:
    work: list[Work] = []
    planned: set[Node] = set()
    for request in requests:
        missing = []
        node = max(request.wanted, key=lambda node: node.position)
        while node.slot is None and node not in planned:
            missing.append(node)
            node = node.parent
        # Logits are not stored with the KV, so a resident node runs again when they are wanted.
        again = [node for node in request.wanted if node.slot is not None and node not in planned]
        again = sorted(again, key=lambda node: node.position)[:budget]
        fresh = missing[::-1][: min(budget - len(again), room)]
        if again or fresh:
            work.append(Work(request, again + fresh))
            planned.update(again, fresh)
        budget, room = budget - len(again) - len(fresh), room - len(fresh)
        if not budget or len(fresh) < len(missing):
            break
    return work


def _slots_needed(work: Sequence[Work]) -> int:
    return sum(node.slot is None for item in work for node in item.nodes)


def resident_ends(tips: Sequence[Node]) -> set[Node]:
    """A set that holds the last resident node of each tip's path."""
    seen: set[Node] = set()
    for node in tips:
        while node.slot is None and node not in seen:
            seen.add(node)
            node = node.parent
        seen.add(node)
    return seen
