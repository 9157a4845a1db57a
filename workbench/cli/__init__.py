"""The `workbench` command. Each of its commands is a module, with `add_arguments` and `run`."""

import argparse
import io
import sys
import traceback
from collections.abc import Sequence

from workbench.cli import build, doctor, lab, sweep, view
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.trace.environment import versions

_UNUSABLE, _INTERRUPTED = 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="workbench", description="Steer language models.")
    parser.add_argument("--version", action="version", version=versions()["controller-workbench"])
    commands = parser.add_subparsers(required=True, metavar="command")
    for module in (lab, view, sweep, build, doctor):
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a log is not written in UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.run(arguments))
    except (WorkbenchError, WorkbenchWarning) as error:
        print(f"workbench: {error}", file=sys.stderr)
        return _UNUSABLE
    except Exception:  # in the user's file; Python's own status, 1, would say that a cell failed
        traceback.print_exc()
        return _UNUSABLE
    except KeyboardInterrupt:
        hint = "; the same command goes on from here" if arguments.run is sweep.run else ""
        print(f"workbench: interrupted{hint}", file=sys.stderr)
        return _INTERRUPTED
