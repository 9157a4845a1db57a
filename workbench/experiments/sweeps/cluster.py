"""Running cells on a Dask cluster. Rows and runs come back here, so workers need no shared disk."""

import io
import itertools
import pickle
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import distributed
from cachetools import LRUCache

from workbench.errors import InputError, ModelError, WorkbenchError, describe
from workbench.experiments.sweeps.measuring import Outcome, failure
from workbench.experiments.sweeps.plan import PlannedCell
from workbench.experiments.sweeps.running import StepReport, run_cells
from workbench.fingerprint import fingerprint, is_users
from workbench.lm import LM
from workbench.text.vocabulary import Vocabulary
from workbench.trace.run import Run
from workbench.trace.storage import file

_CHUNKS_PER_WORKER = 4
"""More chunks even out the load; fewer make larger batches."""

_models: LRUCache[str, LM] = LRUCache(maxsize=4)
_loading = threading.RLock()


def check_client(client: object) -> None:
    if not isinstance(client, distributed.Client):
        raise InputError(f"client must be a dask.distributed.Client, not {client!r:.80}")


def run_on_cluster(
    client: Any, lm: LM, planned: Iterable[PlannedCell], count: int, batch_size: int
) -> Generator[StepReport, None, None]:
    """Run about `count` cells on the workers, in chunks of neighbours, and yield progress."""
    queue, digests = iter(planned), dict[LM, str]()
    size = max(1, min(batch_size, -(-count // (_CHUNKS_PER_WORKER * _workers(client)))))
    sent: dict[Any, list[PlannedCell]] = {}
    suspects: list[PlannedCell] = []

    def send(chunk: list[PlannedCell]) -> None:
        work = _pickled((lm, chunk), lm, digests)
        sent[client.submit(_run_chunk, work, batch_size, pure=False)] = chunk

    try:
        while True:
            # A cell whose worker died runs again alone, to learn whether it was the cause.
            if suspects and not sent:
                send([suspects.pop()])
            elif not suspects:
                wanted = 2 * _workers(client)
                while len(sent) < wanted and (chunk := list(itertools.islice(queue, size))):
                    send(chunk)
            if not sent:
                return
            alone, ended = len(sent) == 1, []
            for future in _wait_for_any(list(sent)):
                chunk = sent.pop(future)
                try:
                    ended += future.result()
                except distributed.KilledWorker:
                    if alone and len(chunk) == 1:
                        ended.append(failure(chunk[0].key, "every worker that ran this cell died"))
                    else:
                        suspects += chunk
            yield StepReport(ended, running=sum(map(len, sent.values())), partial_progress=0)
    finally:
        if sent and client.status == "running":
            client.cancel(list(sent))


def _workers(client: Any) -> int:
    return max(1, len(client.nthreads()))


def _wait_for_any(futures: list[Any]) -> list[Any]:
    """The futures that are done, as soon as one is.

    It gives up after a second, so that rows get written and new workers get work.
    """
    try:
        return list(distributed.wait(futures, timeout=1, return_when="FIRST_COMPLETED").done)
    except TimeoutError:
        return []


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a model as the recipe that loads it, and the user's code by value."""

    def __init__(self, buffer: io.BytesIO, lm: LM, digests: dict[LM, str]) -> None:
        super().__init__(buffer)
        self._lm, self._digests = lm, digests
        self.modules: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LM):
            if value.recipe is None:
                raise InputError(
                    "workers cannot load a model that came from wb.from_transformers; save it "
                    "with save_pretrained to a folder that they can read, and wb.load that"
                )
            if value not in self._digests:
                self._digests[value] = fingerprint(value)
            return _model, (self._digests[value], value.recipe)
        if isinstance(value, Vocabulary) and value is self._lm.vocab:
            return getattr, (self._lm, "vocab")
        code = isinstance(value, type | FunctionType | ModuleType)
        if code and is_users(name := getattr(value, "__module__", value.__name__)):
            known = cloudpickle.list_registry_pickle_by_value()
            if name in sys.modules and name not in known:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.modules.append(sys.modules[name])
        return super().reducer_override(value)


def _pickled(work: object, lm: LM, digests: dict[LM, str]) -> bytes:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, lm, digests)
    try:
        pickler.dump(work)
    except WorkbenchError:
        raise
    except Exception as error:
        raise InputError(f"a strategy cannot be sent to the workers. {describe(error)}") from error
    finally:
        for module in pickler.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def _model(digest: str, recipe: Callable[[], LM]) -> LM:
    """A worker's copy of a model, loaded on first use and checked against its fingerprint."""
    with _loading:
        if digest not in _models:
            lm = recipe()
            # A toy is sent whole. A name or a folder may be another model on this machine.
            if lm.engine.runner.kind != "toy" and fingerprint(lm) != digest:
                raise ModelError(f"a worker's copy of {lm.engine.name} differs from the client's")
            _models[digest] = lm
        return _models[digest]


def _run_chunk(work: bytes, batch_size: int) -> list[Outcome]:
    """The task that a worker runs: unpickle some cells, and run them."""
    try:
        lm, planned = pickle.loads(work)
    except WorkbenchError:
        raise
    except Exception as error:
        raise InputError(f"a worker cannot load the strategies. {describe(error)}") from error
    return [
        outcome._replace(run=file.to_bytes(outcome.run))
        if isinstance(outcome.run, Run)
        else outcome
        for report in run_cells(lm, planned, batch_size)
        for outcome in report.ended
    ]
