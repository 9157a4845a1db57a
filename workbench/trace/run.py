"""The result of every call that generates."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.trace import display, summary, tables
from workbench.trace.records import Output, Printed, StepRecord, TokenRecord, Usage

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class Run:
    """Everything that happened in a run, as plain data. In a notebook it shows as the inspector."""

    model: str
    seed: int
    outputs: list[Output]
    """One for each branch, in the order of their forks."""
    usage: Usage
    variables: dict[str, Any]
    """What the controller stored."""
    error: str | None = None
    """What ended the run, if it failed."""
    traced: bool = True
    """False under `trace=False`, which leaves the three lists below empty."""
    records: list[TokenRecord] = field(default_factory=list)
    step_records: list[StepRecord] = field(default_factory=list)
    printed: list[Printed] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The first output's text."""
        return self.outputs[0].text

    @property
    def value(self) -> Any:
        """The first output's text, parsed by its constraint."""
        return self.outputs[0].value

    @cached_property
    def steps(self) -> "pd.DataFrame":
        """A row for each token of the tree, the prompt's too, indexed by record id."""
        return tables.token_table(self.records, self.step_records, self.printed)

    @cached_property
    def timings(self) -> "pd.DataFrame":
        """A row for each step: the batch, the tokens computed and reused, and seconds by phase."""
        return tables.step_table(self.step_records)

    def inspect(self) -> Any:
        """The inspector, as a widget to keep or to put in a box."""
        return display.views().Inspector(self)

    def __repr__(self) -> str:
        return summary.describe_run(
            self.model, self.usage, self.outputs, self.variables, self.error
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": display.views().snapshot_html(self)}

    def _ipython_display_(self) -> None:
        display.views().show(self)
