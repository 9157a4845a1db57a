"""Runs in a real ipykernel, seen through the messages that a front end would get."""

import json
import re
from collections import defaultdict

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.notebook

WIDGET = "application/vnd.jupyter.widget-view+json"

# Time passes only when the model is asked, by 1/64 s, so the machine's speed does not matter.
SETUP = """
import asyncio, sys, threading
import workbench as wb
from workbench.widgets import live

now = 0.0
live.monotonic = lambda: now
live.SECONDS_BETWEEN_BUSY_UPDATES = live.SECONDS_BETWEEN_UPDATES

def slow_model():
    def predict(text):
        global now
        now += 1 / 64
        return {"x": 1}
    return wb.toy(["a", "x"], predict)

links = wb.toy(["see ", "http", ":", "://", "x"], lambda text: {"x" if "/" in text else "://": 1})
"""
HEALING = "links.generate('see http:', heal=True, max_tokens=3)"
CELLS = {
    "setup": SETUP,
    "in_loop": """
assert asyncio.get_running_loop().is_running()
print(links.generate("http://", max_tokens=3).text, links.score("http://", ["x"]))
assert not hasattr(asyncio, "_nest_patched")
""",
    "short": "_ = slow_model().generate('a', max_tokens=20)\nassert 'anywidget' not in sys.modules",
    **{f"healing{attempt}": HEALING for attempt in range(4)},
    "long": "_ = slow_model().generate('a', max_tokens=500)",
    "many": "for _ in range(5): slow_model().generate('a', max_tokens=50)",
    "nested": """
class Nesting(wb.Controller):
    def step(self, seq):
        slow_model().generate("a", max_tokens=50)
        return wb.Sample()
_ = links.run(Nesting(), "http://", max_tokens=2)
""",
    "failing": """
class Failing(wb.Controller):
    def step(self, seq):
        return wb.Sample() if len(seq.generated) < 50 else 1 / 0
slow_model().run(Failing(), "a")
""",
    "thread": """
lm = slow_model()
thread = threading.Thread(target=lambda: lm.generate("a", max_tokens=50))
thread.start(); thread.join()
assert len(lm.last_run.text) == 50
""",
}


class RecordingClient(NotebookClient):
    """Keeps the data of each cell's displays and updates, and its widgets' deltas, in order."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.shown, self.deltas = defaultdict(list), defaultdict(list)

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] in ("display_data", "update_display_data"):
            self.shown[cell.id].append(dict(msg["content"]["data"]))
        if msg["msg_type"] in ("comm_open", "comm_msg"):
            data = msg["content"]["data"]
            first = data.get("state", {}).get("_first")
            delta = json.loads(first) if first else data.get("content", {}).get("delta")
            self.deltas[cell.id] += [delta] if delta else []
        return super().process_message(msg, cell, cell_index)

    def outputs(self, name):
        return next(cell.outputs for cell in self.nb.cells if cell.id == name)


@pytest.fixture(scope="module")
def client():
    cells = [nbformat.v4.new_code_cell(source, id=name) for name, source in CELLS.items()]
    cells[list(CELLS).index("failing")].metadata.tags = ["raises-exception"]
    client = RecordingClient(
        nbformat.v4.new_notebook(cells=cells), timeout=300, startup_timeout=180
    )
    client.execute()
    return client


def test_the_synchronous_api_works_inside_the_kernels_loop(client):
    assert "".join(output.text for output in client.outputs("in_loop")) == "xxx [0.0]\n"


@pytest.mark.parametrize("attempt", range(4))
def test_a_healing_cell_is_drawn_once_and_whole_each_time(client, attempt):
    snapshot, widget = client.outputs(f"healing{attempt}")
    assert "see http://xx" in re.sub("<.*?>", "", snapshot.data["text/html"])
    models = client.nb.metadata.widgets["application/vnd.jupyter.widget-state+json"]["state"]
    state = models[widget.data[WIDGET]["model_id"]]["state"]
    assert f'class="{state["_snapshot_class"]}"' in snapshot.data["text/html"]
    assert json.loads(state["_first"])["tokens"]["label"] == ["see ", "http", ":", "://", "x", "x"]
    assert json.loads(state["_first"])["runs"][0]["ends"] == [
        {"node": 5, "branch": "0", "reason": "length"}
    ]


def test_the_text_is_saved_in_an_output_that_needs_no_widget(client):
    snapshot = client.outputs("healing0")[0].data
    assert set(snapshot) == {"text/plain", "text/html"}
    assert snapshot["text/plain"].endswith("(length)\n//xx")
    assert "<script" not in snapshot["text/html"]


def test_a_long_run_updates_one_output_at_a_bounded_rate(client):
    (shown, last), deltas, seconds = client.shown["long"], client.deltas["long"], 500 / 64
    assert 5 * seconds < len(deltas) <= 10 * seconds
    nodes = [node for delta in deltas for node in delta["nodes"]]
    assert nodes == list(range(len(nodes)))
    assert deltas[-1]["progress"]["done"] == pytest.approx((len(nodes) - 1) / 500)
    assert len(nodes) > 490
    assert (WIDGET in shown, last) == (True, {})
    assert [output.data for output in client.outputs("long")] == [{}]


def test_the_runs_of_a_cell_share_one_output(client):
    assert client.shown["many"].count({}) == 5
    assert [output.data for output in client.outputs("many")] == [{}]


def test_only_the_outermost_run_is_shown(client):
    assert [WIDGET in data for data in client.shown["nested"]] == [True, False]
    pieces = [piece for delta in client.deltas["nested"] for piece in delta["tokens"]["piece"]]
    assert "".join(pieces) == "http://xx"


def test_an_error_puts_the_partial_run_in_the_place_of_the_progress(client):
    progress, error, snapshot, _ = client.outputs("failing")
    assert WIDGET in client.shown["failing"][0]
    assert (progress.data, error.ename) == ({}, "ControllerError")
    assert snapshot.data["text/plain"].endswith("(error)\n" + "x" * 50)


@pytest.mark.parametrize("name", ["short", "thread"])
def test_short_runs_and_other_threads_show_nothing(client, name):
    assert client.outputs(name) == []
