"""A sweep's table, packed by column for the browser.

All of it goes at once, so that sorting, filtering and paging need no answer from a busy kernel.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from workbench.experiments.results import Results
from workbench.widgets.formats import Json, shorten
from workbench.widgets.sweeps.styles import styles_of

_MAX_CHARACTERS = 120
"""How much of each text is sent. The inspector has the rest."""
_MAX_NAME_CHARACTERS = 2000
_MAX_COMMON_PREFIX = 12


def axis_names(results: Results) -> list[str]:
    """The metrics, the parameters that are numbers, and the prompt's number."""
    table = results.table
    parameters = [name for name in results.parameters if _numeric(table[name])]
    return [*results.metrics, *parameters, "prompt_id"]


def pack(results: Results) -> Json:
    table = results.table
    words = {"error": _categorical(table["error"])}
    for name in ("model", "strategy", "family"):  # a cut could take what tells them apart
        words[name] = _categorical(table[name], limit=_MAX_NAME_CHARACTERS)
    words |= {name: _categorical(table[name], sort=True) for name in ("seed", "text")}
    words["prompt"] = _categorical(_without_common_prefix(table["prompt"]))
    return {
        "size": len(table),
        "words": words,
        "numbers": [[name, _numbers(table[name])] for name in axis_names(results)],
        "colours": [style.colour for style in styles_of(table["family"]).values()],
    }


def _without_common_prefix(prompts: "pd.Series[str]") -> "pd.Series[str]":
    """Cut a long prefix that all prompts share.

    Prompts from one template would all look the same in a narrow column.
    """
    first, last = prompts.min(), prompts.max()  # what these two share, all share
    differs = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), 0)
    start = max(first.rfind(space, 0, differs) for space in " \n") + 1
    return "…" + prompts.str[start:] if start > _MAX_COMMON_PREFIX else prompts


def _numeric(column: "pd.Series[Any]") -> bool:
    return column.dropna().infer_objects().dtype.kind in "iuf"


def _numbers(column: "pd.Series[Any]") -> bytes:
    return column.to_numpy("<f8", na_value=np.nan).tobytes()


def _categorical(
    column: "pd.Series[Any]", *, sort: bool = False, limit: int = _MAX_CHARACTERS
) -> Json:
    """Dictionary-encode a column: its distinct values, and each row's code, -1 if missing."""
    values = [None if pd.isna(value) else value for value in column.tolist()]
    distinct: Iterable[Any] = [value for value in dict.fromkeys(values) if value is not None]
    codes = {value: code for code, value in enumerate(sorted(distinct) if sort else distinct)}
    return {
        "labels": [shorten(str(value), limit) for value in codes],
        "codes": np.array([codes.get(value, -1) for value in values], dtype="<i4").tobytes(),
    }
