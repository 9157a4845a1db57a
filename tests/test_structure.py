"""Rules on the shape of the source that the linters cannot state."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("workbench/**/*.py"))
}
OTHER_LIBRARIES = {
    *("_asdict", "_fields", "_replace"),
    *("_forward_hooks", "_forward_pre_hooks", "_reorder_linear_weight", "_linear_pointwise"),
    *("_model_mapping", "_handle_msg", "_parameters", "_buffers", "_modules", "_version"),
    *("_global_forward_hooks", "_global_forward_pre_hooks", "_getframe", "_current_frames"),
    *("_C", "_make_subclass", "_make_wrapper_subclass", "_get_dtype_plan"),
}


def nodes(path):
    return list(ast.walk(ast.parse(path.read_text("utf-8"))))


def imports(path):
    """Also those inside a function, or under TYPE_CHECKING."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_no_modules_import_each_other_in_a_circle():
    def modules(path):
        found = (f"{m}.{name}" if f"{m}.{name}" in MODULES else m for m, name in imports(path))
        return {module for module in found if module in MODULES}

    # A guest's `workbench` is another package, which only has the same name.
    graph = {name: modules(path) for name, path in MODULES.items() if ".guest." not in f"{name}."}
    assert "workbench.engine.tree" in graph["workbench.engine.cache"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.slow
def test_no_module_uses_anothers_private_names():
    found = []
    for name, path in MODULES.items():
        everything = nodes(path)
        attributes = [node for node in everything if isinstance(node, ast.Attribute)]
        on_self = [a for a in attributes if getattr(a.value, "id", None) in ("self", "cls")]
        own = {attribute.attr for attribute in on_self}
        own |= {getattr(node, "name", None) for node in everything}
        own |= {node.id for node in everything if isinstance(node, ast.Name)}
        used = {a.attr for a in attributes if is_private(a.attr)} - own - OTHER_LIBRARIES
        used |= {n for m, n in imports(path) if m in MODULES and is_private(n or "")}
        found += [f"{name}: {private}" for private in sorted(used)]
    assert found == []


def test_one_file_of_the_engine_knows_of_threads():
    engine = [path for name, path in MODULES.items() if name.startswith("workbench.engine.")]
    threaded = [p.name for p in engine if {"threading", "queue"} & {m for m, _ in imports(p)}]
    assert threaded == ["threaded.py"]
