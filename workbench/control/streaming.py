"""The text of a branch in pieces, as soon as each is certain."""

from workbench.control.branch import Branch
from workbench.sampling.stopping import StopRules
from workbench.text.decoder import StreamDecoder


class TextStream:
    """Holds back a partial character, and whatever may yet turn out to be a stop string."""

    def __init__(self, branch: Branch, stop: StopRules) -> None:
        self._branch, self._stop = branch, stop
        self._start = self._sent = branch.marks[0].offset
        self._decoder = StreamDecoder()

    def read(self, *, ended: bool) -> str:
        data = self._branch.data
        if ended:
            return self._decoder.push(bytes(data[self._sent :])) + self._decoder.flush()
        # A stop string that has just been drawn is cut only in the next round.
        span = self._stop.find(data, self._start, self._sent)
        fresh = bytes(data[self._sent : span[0] if span else None])
        if not span:
            fresh = fresh[: len(fresh) - self._stop.undecided(fresh)]
        self._sent += len(fresh)
        return self._decoder.push(fresh)
