"""Turn a Python controller into a WebAssembly component. The file's code is not run."""

import argparse
from pathlib import Path

from workbench.errors import InputError
from workbench.files import write_atomically
from workbench.sandbox import building


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", type=Path, help="a Python file with a wb.Controller class")
    command.add_argument("-o", "--output", type=Path, help="by default its name with .wasm")
    command.add_argument("--class", dest="class_name", metavar="NAME", help="if it has several")


def run(arguments: argparse.Namespace) -> int:
    program = building.read_program(arguments.source, arguments.class_name)
    output = arguments.output or arguments.source.with_suffix(".wasm")
    if output.resolve() == arguments.source.resolve():
        raise InputError(f"the component would replace its source, {output}")
    write_atomically(output, building.build(program))
    print(f"wrote {output}; load it with wb.Sandboxed({str(output)!r})")
    return 0
