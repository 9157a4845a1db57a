"""What a user does first, to try an installed workbench. Run it from an empty folder."""

import subprocess
import sys
from pathlib import Path

import controllers
import workbench as wb

installed = Path(wb.__file__).parent
assert installed.is_relative_to(sys.prefix), f"{installed} is not an installed copy"
assert (installed / "py.typed").exists()
assert Path(controllers.__file__).with_name("py.typed").exists()

lm = wb.load("HuggingFaceTB/SmolLM2-135M-Instruct")
run = lm.run(controllers.EveryFourthUpper(), "Here is a tweet:", n=3, seed=0)
assert all(lm.vocab[output.tokens[0]].isupper() for output in run.outputs)
views = run.inspect(), wb.KVView(lm), wb.TokenLab(lm), wb.ConstraintLab(lm), wb.DiffLab(run, run)
assert all("render" in view._esm for view in views)

prompts = wb.load_dataset("extraction")[:2]
strategies = {"free": None, "schema": wb.load_schema("extraction")}
results = wb.sweep(lm, prompts, strategies, seeds=[0], max_tokens=60, sampler=[wb.Greedy()])
assert results.table["error"].isna().all()
assert lm.generate("x = ", constraint=wb.load_grammar("json"), max_tokens=8, seed=0).text

run.save("a.run")
command = str(Path(sys.executable).with_name("workbench"))
subprocess.run([command, "view", "a.run", "-o", "a.html"], check=True)
subprocess.run([command, "lab", "course", "--copy-only"], check=True)
assert Path("course/docs/images/inspector.png").exists()
assert Path("course/notebooks/diagrams/01-models.svg").exists()
subprocess.run([sys.executable, "-c", "import checks.lesson01"], cwd="course/notebooks", check=True)

sandboxed = wb.Sandboxed("course/notebooks/submissions/no_e/a.py", limits=wb.SandboxLimits(30))
assert "e" not in lm.run(sandboxed, "My cat", seed=0).text
print("the installed workbench works")
