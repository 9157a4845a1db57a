"""Open a saved run in a browser. It needs no model and no kernel."""

import argparse
import tempfile
import webbrowser
from pathlib import Path

from workbench.errors import InputError
from workbench.trace.run import Run


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", type=Path, help="from run.save")
    command.add_argument(
        "-o", "--output", type=Path, help="write the page here, and do not open it"
    )


def run(arguments: argparse.Namespace) -> int:
    saved = Run.load(arguments.file)
    if page := arguments.output:
        if page.resolve() == arguments.file.resolve():
            raise InputError(f"the page would replace the run, {page}")
        saved.to_html(page)
        print(f"wrote {page}")
        return 0
    # It is left for the system to clear, since the browser reads it after we have gone.
    page = Path(tempfile.mkdtemp(prefix="workbench-")) / f"{arguments.file.stem}.html"
    saved.to_html(page)
    opened = webbrowser.open(page.as_uri())
    print(f"opened {page}" if opened else f"found no browser; the page is {page}")
    return 0
