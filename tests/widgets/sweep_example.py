"""A small sweep with failures and hostile names, as source that a notebook can run too."""

HOSTILE = "_<img src=x onerror=hack()>$\\x$"
SETUP = f"""
import workbench as wb

HOSTILE = {HOSTILE!r}
lm = wb.toy("012", lambda _: {{"0": 0.5, "1": 0.3, "2": 0.15, "<eos>": 0.05}})

def broken(logits, context):
    raise ValueError(HOSTILE)

strategies = {{
    "greedy": [wb.Greedy()],
    "min-p": wb.Grid(lambda p, t: [wb.Temperature(t), wb.MinP(p)], p=[0.4, 0.05], t=[1, 2]),
    HOSTILE: wb.Grid(lambda k: [wb.TopK(k)] if k else [], k=[2, None]),
    "broken": [broken],
}}
metrics = {{
    "ones": lambda cell: cell.text.count("1"),
    "endless": lambda cell: 1.0 if "1" not in cell.text else float("inf"),
    "vast": lambda cell: float("inf"),
}}
results = wb.sweep(lm, ["0", "1", "2"], strategies, seeds=range(2), max_tokens=8, metrics=metrics)
"""
