"""Imports the libraries that `import workbench` needs, so that no interrupt cuts one short."""

import importlib

from workbench.interrupts import guarded

# Between them, these reach all that the package imports at once. NumPy would import `ma` mid-call.
for _name in ("loaders", "experiments.sweep", "experiments.metrics", "sandbox.sandboxed"):
    guarded(importlib.import_module)(f"workbench.{_name}")
guarded(importlib.import_module)("numpy.ma")
