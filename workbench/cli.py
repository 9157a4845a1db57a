"""The `workbench` command."""

import argparse
import runpy
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.errors import InputError, WorkbenchError, WorkbenchWarning
from workbench.experiments.results import Results
from workbench.experiments.sweep import sweep
from workbench.sandbox import building
from workbench.trace.storage.atomic import write_atomically

_FAILED_CELLS, _UNUSABLE, _INTERRUPTED = 1, 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="workbench", description="Steer language models.")
    commands = parser.add_subparsers(required=True, metavar="command")
    command = commands.add_parser(
        "sweep",
        help="run a sweep without a notebook",
        description="Run a sweep, or go on with one. The exit status is 1 if any cell failed.",
    )
    command.add_argument(
        "experiment", type=Path, help="a Python file that sets `sweep` to wb.sweep's arguments"
    )
    command.add_argument("--folder", help="by default the file's own, or its name with .sweep")
    command.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    command.add_argument("--retry-failed", action="store_true", help="run failed cells again")
    command.add_argument("--quiet", action="store_true", help="show no progress bar")
    command.set_defaults(run=_sweep)
    command = commands.add_parser(
        "build",
        help="turn a Python controller into a WebAssembly component",
        description="Turn a Python controller into a component. The file's code is not run.",
    )
    command.add_argument("source", type=Path, help="a Python file with a wb.Controller class")
    command.add_argument("-o", "--output", type=Path, help="by default its name with .wasm")
    command.add_argument("--class", dest="class_name", metavar="NAME", help="if it has several")
    command.set_defaults(run=_build)
    return parser


def _build(arguments: argparse.Namespace) -> int:
    output = arguments.output or arguments.source.with_suffix(".wasm")
    if output.resolve() == arguments.source.resolve():
        raise InputError(f"the component would replace its source, {output}")
    program = building.read_program(arguments.source, arguments.class_name)
    write_atomically(output, building.build(program))
    print(f"wrote {output}; load it with wb.Sandboxed({str(output)!r})")
    return 0


def _read_experiment(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))  # as Python does for a script
    given = runpy.run_path(str(path), run_name="experiment").get("sweep")
    if not isinstance(given, dict) or not given.keys() >= {"lm", "prompts", "strategies"}:
        raise InputError(
            f"{path} must set `sweep` to the arguments of wb.sweep: "
            "sweep = dict(lm=..., prompts=..., strategies=..., seeds=range(4))"
        )
    return given


def _sweep(arguments: argparse.Namespace) -> int:
    # A batch system ends a job with SIGTERM, after which the finished cells should be written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    given = _read_experiment(arguments.experiment)
    beside = arguments.experiment.with_suffix(".sweep")
    given["folder"] = folder = arguments.folder or given.get("folder") or beside
    given |= {"retry_failed": True} if arguments.retry_failed else {}
    given |= {"progress": False} if arguments.quiet else {}
    warnings.filterwarnings("error", "the metric ", WorkbenchWarning)  # the cells are safe by then
    if arguments.scheduler:
        with _connect(arguments.scheduler) as client:
            return _report(sweep(**given | {"client": client}), folder)
    return _report(sweep(**given), folder)


def _connect(address: str) -> Any:
    from workbench.experiments.sweeps.conduct import cluster_module

    try:
        return cluster_module().distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a scheduler at {address}: {error}") from error


def _report(results: Results, folder: object) -> int:
    from workbench.experiments.sweeps.table import merge_intervals

    print(f"{results}\nin {folder}")
    if results.metrics:
        print(merge_intervals(results.summary()).to_string())
    return _FAILED_CELLS if results.table["error"].notna().any() else 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (WorkbenchError, WorkbenchWarning) as error:
        print(f"workbench: {error}", file=sys.stderr)
        return _UNUSABLE
    except Exception:  # in the user's file; Python's own status, 1, would say that a cell failed
        traceback.print_exc()
        return _UNUSABLE
    except KeyboardInterrupt:
        print("workbench: interrupted; the same command goes on from here", file=sys.stderr)
        return _INTERRUPTED
