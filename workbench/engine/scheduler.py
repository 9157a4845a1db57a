"""The scheduler: which tokens run in the next pass, and what is evicted or preempted for them.

Requests are taken in the policy's order for as long as their paths fit in the pool together, and
those are *admitted*. The first always is, so the engine always makes progress. A request that is
already done can be among them, to reserve its KV for a run that is about to ask again. Room
comes first from KV that no request needs, and then from the requests that were not admitted, the
last one first. For a hybrid model, only as many run as can each keep a checkpoint.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.engine.cache import Cache
from workbench.engine.checkpoints import Checkpoints
from workbench.engine.policy import Policy
from workbench.engine.request import Request, Ticket
from workbench.engine.tree import Node
from workbench.errors import InputError, describe
from workbench.model.runner import is_out_of_memory


class Work(NamedTuple):
    """One request's part of a pass."""

    request: Request
    nodes: list[Node]
    """The nodes to run for it, by position. Those that an earlier request runs are left out."""
    placed: list[Node]
    """The nodes that get a slot, by position: to be computed, or copied from host memory."""


def in_order(policy: Policy, requests: Iterable[Request]) -> dict[Ticket, list[Request]]:
    by_ticket: dict[Ticket, list[Request]] = {}
    for request in requests:
        by_ticket.setdefault(request.ticket, []).append(request)
    try:
        tickets = list(policy.order(list(by_ticket)))
        if len(tickets) == len(by_ticket) and set(tickets) == by_ticket.keys():
            return {ticket: by_ticket[ticket] for ticket in tickets}
    except Exception as error:
        raise InputError(f"{type(policy).__name__}.order raised {describe(error)}") from error
    raise InputError(f"{type(policy).__name__}.order must return each of its tickets once")


def schedule(
    cache: Cache, policy: Policy, requests: Sequence[Request], budget: int, *, alone: bool
) -> list[Work]:
    """Pick up to `budget` tokens, and free slots for them. With `alone`, for the first request."""
    tree = cache.tree
    admitted, spared = _admit(requests, tree.capacity)
    running = 1 if alone else cache.checkpoints.admits(requests[:admitted])
    if cache.runner.needs_prompt_length and any(len(r.read) > 1 for r in requests):
        budget = sys.maxsize  # a prompt that is read must run whole, as it does for its logits
    work = _select(requests[:running], budget, cache.checkpoints)
    needed = sum(len(item.placed) for item in work)
    if needed > tree.free:
        cache.evict(needed - tree.free, "full", keep=[request.tip for request in requests])
    preempted: set[Ticket] = set()
    for request in reversed(requests[admitted:]):
        if needed <= tree.free:
            break
        if nodes := tree.unshared_tail(request.tip, spared):
            request.ticket.preemptions += request.ticket not in preempted
            preempted.add(request.ticket)
            _preempt(cache, policy, request.ticket, nodes)
    return work


def _admit(requests: Sequence[Request], capacity: int) -> tuple[int, set[Node]]:
    """How many requests fit; and unless all do, the nodes on their paths."""
    held: set[Node] = set()
    if sum(request.tip.position + 1 for request in requests) <= capacity:
        return len(requests), held
    for count, request in enumerate(requests):
        own, node = [], request.tip
        while node.position >= 0 and node not in held:
            own.append(node)
            node = node.parent
        if len(held) + len(own) > capacity:
            return count, held
        held.update(own)
    return len(requests), held


def _select(requests: Sequence[Request], budget: int, checkpoints: Checkpoints) -> list[Work]:
    work: list[Work] = []
    has_slot: set[Node] = set()
    runs: set[Node] = set()
    for request in (request for request in requests if request.wanted):
        missing = []
        node = max(request.wanted, key=lambda node: node.position)
        while node.slot is None and node not in has_slot:
            missing.append(node)
            node = node.parent
        # Outputs are not stored with the KV, so a node that has KV runs again when they are wanted.
        again = (n for n in request.wanted if n.position <= node.position and n not in runs)
        needed = sorted(again, key=lambda node: node.position)
        needed += [n for n in reversed(missing) if n.host_kv is None or n in request.wanted]
        if nodes := checkpoints.rows_for(needed[:budget], runs)[:budget]:
            placed = [node for node in reversed(missing) if node.position <= nodes[-1].position]
            work.append(Work(request, nodes, placed))
            has_slot.update(placed)
            runs.update(nodes)
        if not (budget := budget - len(nodes)):
            break
    return work


def _preempt(cache: Cache, policy: Policy, ticket: Ticket, nodes: list[Node]) -> None:
    try:
        wants_swap = policy.swaps(ticket, len(nodes))
    except Exception as error:
        raise InputError(f"{type(policy).__name__}.swaps raised {describe(error)}") from error
    swapped = False
    try:
        swapped = wants_swap and cache.copy_to_host(nodes)
    except Exception as error:  # with no host memory it is computed again, as the log then says
        if not is_out_of_memory(error):
            raise
    cache.free(nodes, "swapped" if swapped else "preempted", ticket.name)
    ticket.state = "swapped" if swapped else "waiting"
    ticket.tally.update(preempted_tokens=len(nodes), swapped_tokens=len(nodes) * swapped)
