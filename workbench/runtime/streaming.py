"""The text of a run's first output in pieces, as soon as each is certain."""

from workbench.generation.replies import reply_rules
from workbench.runtime.driver import Driver
from workbench.text.decoder import StreamDecoder


class TextStream:
    """Reads a run's new text, holding back a partial character and a possible stop string.

    What has been streamed cannot be taken back, so text that might be is held to the end: that of
    a program, that of a constraint whose judge may have a value written again, and any text under
    a stop rule whose start cannot be told in advance.
    """

    def __init__(self, driver: Driver) -> None:
        settings = driver.job.settings
        self._driver, self._branch = driver, driver.roots[0]
        branch = self._branch
        rules = reply_rules(branch.turns, branch.turn, branch.tokens, len(branch.data), settings)
        constraint = rules.calls or settings.constraint
        may_retry = constraint and constraint.judged and settings.max_retries
        self._stop = settings.stop.bind(self._branch.vocab, ignore_eos=settings.ignore_eos)
        self._held = bool(may_retry or driver.job.program is not None or self._stop.holds_all)
        self._start = self._sent = self._branch.marks[0].offset
        self._in_thought = bool(settings.think and rules.thought)
        self._decoder = StreamDecoder()

    def read(self) -> str:
        """The text that has become certain. Call it after each step, the last one too."""
        data, run = self._branch.data, self._driver.run
        if self._held:
            return run.text if run and run.outputs else ""
        if run:
            return self._decoder.push(bytes(data[self._sent :])) + self._decoder.flush()
        if self._in_thought:
            self._start = len(data)  # stop rules read the answer alone
            cursor = self._branch.cursor
            self._in_thought = cursor is None or not cursor.state.complete
        # A stop string that has just been drawn is cut only in the next round.
        span = self._stop.find(data, self._start, self._sent)
        end = span[0] if span else self._stop.certain(data, self._start, self._sent)
        fresh = bytes(data[self._sent : end])
        self._sent += len(fresh)
        return self._decoder.push(fresh)
