"""Checks that tell a student how far they are, and let the rest of the notebook run."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def checking() -> Iterator[None]:
    """Print "Right." if the assertions inside hold, and otherwise the first one's message."""
    try:
        yield
    except AssertionError as failure:
        print(f"Not yet: {str(failure) or _line(failure)}")
    except Exception as error:
        print(f"Not yet: {type(error).__name__}: {error}\n    at: {_line(error)}")
    else:
        print("Right.")


def _line(error: Exception) -> str | None:
    return traceback.extract_tb(error.__traceback__)[-1].line
