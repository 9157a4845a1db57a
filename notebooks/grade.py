"""Grade students' copies of a lesson with the course's own checks, and write a table.

This runs their code with your rights. See docs/teaching.md.
"""

import argparse
import ast
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
from nbclient.exceptions import DeadKernelError

import workbench as wb


def _tagged(notebook: nbformat.NotebookNode, tag: str) -> list[str]:
    return [cell.source for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def _verdict(cell: nbformat.NotebookNode) -> str:
    """The end of what a check printed, after whatever the student's code did."""
    printed = "".join(output.get("text", "") for output in cell.outputs)
    for output in cell.outputs:
        if output.get("ename") == "KeyboardInterrupt":
            return "Not yet: it did not finish in time."
        if output.output_type == "error":
            return f"Not yet: {output.ename}: {output.evalue}"
    _, found, reason = printed.rpartition("Not yet: ")
    return "Right." if printed.endswith("Right.\n") and not found else f"Not yet: {reason.strip()}"


def grade(lesson: Path, copy: Path, seconds: int) -> dict[str, object]:
    """Run the lesson's imports, the copy's exercises and the lesson's checks in a new kernel."""
    original = nbformat.read(lesson, as_version=4)
    checks = _tagged(original, "check")
    try:
        answers = _tagged(nbformat.read(copy, as_version=4), "exercise")
    except (OSError, ValueError, nbformat.ValidationError) as error:
        return {"file": str(copy), "problem": f"it cannot be read as a notebook: {error}"}
    if not answers:
        return {"file": str(copy), "problem": "it has none of the lesson's exercise cells"}
    first = ast.parse(next(cell.source for cell in original.cells if cell.cell_type == "code"))
    imports = [ast.unparse(s) for s in first.body if isinstance(s, ast.Import | ast.ImportFrom)]
    cells = [nbformat.v4.new_code_cell(code) for code in ["\n".join(imports), *answers, *checks]]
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
    verdicts = [_verdict(cell) for cell in notebook.cells[-len(checks) :]]
    row = {"file": str(copy), "points": verdicts.count("Right.")}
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
    rows = [grade(lesson, copy, arguments.seconds) for copy in arguments.copies]
    wb.to_csv(pd.DataFrame(rows).convert_dtypes(), arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
