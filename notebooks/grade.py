"""Grade students' copies of a lesson with the course's own checks, and write a table.

This runs their code with your rights. See docs/teaching.md.
"""

import argparse
import ast
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
from IPython.core.inputtransformer2 import TransformerManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

import workbench as wb

_IMPORTS = ast.Import, ast.ImportFrom
_DEFINITIONS = *_IMPORTS, ast.FunctionDef, ast.ClassDef


def _statements(cell: NotebookNode, kinds: tuple[type[ast.stmt], ...]) -> list[str]:
    """A code cell's top-level statements of these kinds. One that does not parse has none."""
    try:
        tree = ast.parse(TransformerManager().transform_cell(cell.source))
    except SyntaxError:
        return []
    return [ast.unparse(one) for one in tree.body if isinstance(one, kinds)]


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


def tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    """The cells that have this tag."""
    return [cell for cell in notebook.cells if _has_tag(cell, tag)]


def imports_of(lesson: NotebookNode) -> str:
    """The import statements of a lesson's first code cell, which are all that its checks need."""
    return "\n".join(_statements(_code_cells(lesson)[0], _IMPORTS))


def _answers(copy: NotebookNode) -> list[str]:
    """The exercises' cells whole, and what the other cells define, which needs no model."""
    code: list[str] = []
    for cell in _code_cells(copy):
        code += [cell.source] if _has_tag(cell, "exercise") else _statements(cell, _DEFINITIONS)
    return code


def _error(cell: NotebookNode) -> str | None:
    for output in cell.outputs:
        if output.get("ename") == "KeyboardInterrupt":
            return "it did not finish in time"
        if output.output_type == "error":
            return f"{output.ename}: {output.evalue}"
    return None


def _verdict(cell: NotebookNode) -> str:
    """The end of what a check printed, after whatever the student's code did."""
    if error := _error(cell):
        return f"Not yet: {error}"
    printed = "".join(output.get("text", "") for output in cell.outputs)
    _, found, reason = printed.rpartition("Not yet: ")
    return "Right." if printed.endswith("Right.\n") and not found else f"Not yet: {reason.strip()}"


def grade(lesson: Path, copy: Path, seconds: int) -> dict[str, object]:
    """Run the copy's answers and then the lesson's checks, in a new kernel."""
    original = nbformat.read(lesson, as_version=4)
    try:
        handed_in = nbformat.read(copy, as_version=4)
        answers = _answers(handed_in)
    except Exception as error:  # nbformat raises many kinds, and no file may stop the others
        return {"file": str(copy), "problem": f"it cannot be read as a notebook: {error}"}
    imports, checks = imports_of(original), [cell.source for cell in tagged(original, "check")]
    # The imports come twice, since an answer may have taken one of their names.
    cells = [nbformat.v4.new_code_cell(one) for one in [imports, *answers, imports, *checks]]
    try:
        notebook = nbclient.execute(
            nbformat.v4.new_notebook(cells=cells),
            cwd=str(lesson.parent),
            allow_errors=True,
            # Importing torch can be slow, and is not the student's doing.
            timeout_func=lambda cell: None if cell.id == cells[0].id else seconds,
            interrupt_on_timeout=True,
        )
    except DeadKernelError:
        return {"file": str(copy), "problem": "it ended the kernel"}
    errors = filter(None, map(_error, notebook.cells[: -len(checks)]))
    problems = [f"a cell failed: {error}" for error in errors]
    title = original.cells[0].source.partition("\n")[0]
    if not any(title in cell.get("source", "") for cell in handed_in.cells):
        problems.insert(0, f"it may be another lesson, since it lacks the title {title!r}")
    verdicts = [_verdict(cell) for cell in notebook.cells[-len(checks) :]]
    row = {"file": str(copy), "problem": "; ".join(problems), "points": verdicts.count("Right.")}
    return row | {f"exercise {n}": verdict for n, verdict in enumerate(verdicts, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesson", type=Path, help="your own copy, beside the folder checks")
    parser.add_argument("copies", type=Path, nargs="+", help="the students' notebooks")
    parser.add_argument("-o", "--output", default="grades.csv", help="by default %(default)s")
    parser.add_argument(
        "--seconds", type=int, default=60, help="for a cell; by default %(default)s"
    )
    arguments = parser.parse_args()
    lesson = arguments.lesson.resolve()
    if not (lesson.is_file() and (lesson.parent / "checks").is_dir()):
        parser.error(f"{arguments.lesson} is not a lesson in the course's folder")
    if not tagged(nbformat.read(lesson, as_version=4), "check"):
        parser.error(f"{arguments.lesson} has no cell with the tag 'check'")
    rows = [grade(lesson, copy, arguments.seconds) for copy in arguments.copies]
    wb.to_csv(pd.DataFrame(rows).convert_dtypes(), arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
