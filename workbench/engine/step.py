"""One forward pass: build the batch, run the model, and hand out what it gives."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from time import monotonic, perf_counter

from workbench.engine.batching import build_batch
from workbench.engine.cache import Cache
from workbench.engine.request import Pass, Request, Ticket
from workbench.engine.scheduler import Work
from workbench.engine.tree import Node
from workbench.errors import ModelError
from workbench.sampling.prediction import Prediction
from workbench.text.vocabulary import Vocabulary

Queue = Mapping[Ticket, Sequence[Request]]


def run_pass(
    cache: Cache, work: Sequence[Work], queue: Queue, vocab: Vocabulary, evicted: int
) -> Pass:
    """Run the work, and hand its outputs to every request that wants them."""
    requests = [request for own in queue.values() for request in own]
    placed = [node for item in work for node in item.placed]
    fresh = {node for node in placed if node.host_kv is None}
    wanted = {node for request in requests for node in request.wanted if request.needs_logits(node)}
    plan = cache.checkpoints.plan([(item.request, item.nodes) for item in work], requests)
    cache.place(placed)
    spans, whole = [item.nodes for item in work], cache.runner.runs_whole_paths
    reads = _reads(requests)
    batch, nodes = build_batch(cache.paths, spans, fresh, wanted, reads, plan, whole_paths=whole)
    for steering in set(batch.steering.values()):  # the model may have changed since it was set
        cache.runner.block_shape().check(steering)
    started = perf_counter()
    forward = cache.runner.forward(batch)
    seconds = perf_counter() - started
    # Each row is copied, so that one that is kept does not keep the whole batch.
    rows = zip(batch.outputs.tolist(), forward.logits.numpy(), strict=True)
    predictions = {nodes[row]: Prediction(logits.copy()) for row, logits in rows}
    if not all(math.isfinite(one.peak) for one in predictions.values()):
        hint = "; the steering may be too strong" if batch.steering else ""
        raise ModelError(f"the model gave NaN or infinite logits in {cache.runner.dtype}{hint}")
    hidden = {nodes[row]: vectors for row, vectors in forward.hidden.items()}
    answered = predictions.keys() | hidden.keys()
    cache.commit()
    cache.checkpoints.commit(plan.targets)
    for node, vectors in hidden.items():
        cache.remember_hidden(node, vectors)

    worked: dict[Request, tuple[int, int]] = {}
    for (request, ran, own), count in zip(work, forward.computed, strict=True):
        worked[request] = count, (again := _count_recomputed(ran, count))
        request.computed_tokens, request.suspect = request.computed_tokens + count, False
        request.recomputed_tokens += again
        if restored := sum(node not in fresh for node in own):
            request.ticket.tally["restored_tokens"] += restored
    served = [r for r in requests if r in worked or not answered.isdisjoint(r.wanted)]
    states = _update_tickets(queue, {request.ticket for request in served})
    report = Pass(len(work), sum(forward.computed), seconds, evicted, len(served), states)
    for request in served:
        request.passes.append(report)  # first, since its caller goes on as soon as it is done
        for cost in request.charged_to:
            cost.passes.append((report, *worked.get(request, (0, 0))))
        for node in [node for node in request.wanted if node in answered]:
            if node in request.to_predict:
                cache.remember(node, predictions[node])
            request.receive(node, predictions.get(node), hidden.get(node, {}), vocab)
        if request.done:
            request.ticket.answers, request.ticket.idle_steps = request.ticket.answers + 1, 0
    return report


def _reads(requests: Sequence[Request]) -> dict[Node, set[int]]:
    """The layers that any of the requests still wants at each node."""
    reads: dict[Node, set[int]] = {}
    for request in (request for request in requests if request.read):
        for node in request.wanted.keys() & request.read.keys():
            reads.setdefault(node, set()).update(request.read[node])
    return reads


def _count_recomputed(rows: Sequence[Node], count: int) -> int:
    """How many of the `count` tokens that a span ran had been run before. All are then marked."""
    if count != len(rows):  # a runner that keeps no KV runs the end of the path
        rows = rows[-1].path()[-count:] if count else []
    again = sum(node.computed for node in rows)
    for node in rows:
        node.computed = True
    return again


def _update_tickets(queue: Queue, served: set[Ticket]) -> tuple[int, int, int]:
    """Update the tickets' states. Gives how many are running, waiting and swapped."""
    now = monotonic()
    for ticket, requests in queue.items():
        if all(request.done for request in requests):
            continue  # it is between two rounds
        ticket.idle_steps += 1  # part of a prompt does not count, since it can be lost again
        if ticket in served:
            ticket.state, ticket.served_at = "running", now
        else:
            ticket.state = "swapped" if ticket.state == "swapped" else "waiting"
            ticket.tally["waited_steps"] += 1
    states = Counter(ticket.state for ticket in queue)
    return states["running"], states["waiting"], states["swapped"]
