"""What keeps a widget alive, outside a kernel and in a real one."""

import gc
import weakref
from pathlib import Path

import comm
import ipywidgets
import pytest
import tiny
from jupyter_client.manager import start_new_kernel

import workbench as wb
from workbench.engine.threaded import ThreadedEngine
from workbench.widgets import Inspector, display_tracker, lifetime
from workbench.widgets.registry import registry


def with_panels(lm, run):
    view = run.inspect()
    assert all((view.tree, view.text, view.step_panel, view.lens, view.charts, view.kv))
    return view


def stepped_debugger(lm, run):
    debugger = lm.debug("a")
    debugger.step()
    return debugger


def opened_explorer(lm, run):
    explorer = wb.sweep(lm, ["a"], {"greedy": [wb.Greedy()]}, max_tokens=2).explore()
    explorer.selected = 0
    return explorer


MAKERS = {
    "inspector": with_panels,
    "debugger": stepped_debugger,
    "explorer": opened_explorer,
    "kv": lambda lm, run: wb.KVView(lm, follow=True),
    "tokens": lambda lm, run: wb.TokenLab(lm, "ab"),
    "sampler": lambda lm, run: wb.SamplerLab(run),
    "constraint": lambda lm, run: wb.ConstraintLab(lm),
    "diff": lambda lm, run: wb.DiffLab(run, run),
}


def sizes():
    gc.collect()
    lifetime.close_collected()  # as a kernel does after each request
    return len(registry), len(comm.get_comm_manager().comms)


@pytest.fixture
def run():
    return tiny.uniform().generate("a", max_tokens=3)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.slow
def test_a_dropped_widget_takes_its_class_run_model_and_comms_with_it(name):
    before, lm = sizes(), tiny.uniform()
    run = lm.generate("a", max_tokens=3)
    widget = MAKERS[name](lm, run)
    assert sizes() > before
    assert registry[widget.model_id].get_state() == widget.get_state()
    own_class = [] if name == "explorer" else [type(widget)]  # anywidget makes one an instance
    heavy = {id(run), id(lm.engine)}  # a weak reference would also die if a finalizer revived them
    parts = [weakref.ref(part) for part in (widget, widget.layout, run, lm.engine, *own_class)]
    kinds = wb.Run, ThreadedEngine
    del lm, run, widget, own_class
    gc.collect()
    assert not any(id(one) in heavy and type(one) in kinds for one in gc.get_objects())
    assert sizes() == before
    assert [part() for part in parts] == [None] * len(parts)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.slow
def test_closing_leaves_nothing_registered(name):
    before, lm = sizes(), tiny.uniform()
    widget = MAKERS[name](lm, lm.generate("a", max_tokens=3))
    widget.close()
    widget.close()
    assert sizes() == before


@pytest.mark.slow
def test_a_part_that_is_in_use_outlives_the_whole(run):
    panel, inspector = run.inspect().tree, opened_explorer(tiny.uniform(), run).inspector
    gc.collect()
    assert {panel.model_id, inspector.model_id} <= registry.keys()


def test_a_layout_of_the_users_stays_open(run):
    view, layout = run.inspect(), ipywidgets.Layout(width="50%")
    view.layout = layout
    view.close()
    assert layout.comm is not None
    layout.close()


@pytest.mark.slow
def test_the_collector_may_run_while_the_registry_is_read(run):
    class Collecting(Inspector):
        def get_state(self, *args, **options):
            gc.collect()
            return super().get_state(*args, **options)

    kept = Collecting(run)
    before, dropped = sizes(), run.inspect()
    model_id = dropped.model_id
    del dropped
    assert {kept.model_id, model_id} <= ipywidgets.Widget.get_manager_state()["state"].keys()
    run.inspect()
    assert sizes() == before


@pytest.mark.slow
def test_a_collected_widget_is_listed_until_another_opens(run):
    model_id = run.inspect().model_id
    gc.collect()
    assert model_id in ipywidgets.Widget.get_manager_state()["state"]
    run.inspect()
    assert model_id not in {*registry, *comm.get_comm_manager().comms}


@pytest.mark.slow
def test_a_dropped_debuggers_clean_up_has_no_effects():
    effects = []

    async def main(seq):
        try:
            await seq.gen()
        finally:
            seq.effect(lambda: effects.append("end"))

    debugger = tiny.uniform().debug(tiny.script(main), "a")
    debugger.step()
    gc.collect()
    del debugger
    gc.collect()
    assert effects == []


SETUP = """
import comm, gc, ipywidgets, threading, weakref
from workbench.widgets.registry import registry
import workbench as wb

lm = wb.toy("ab", lambda _: {"a": 1, "b": 1})
made = weakref.WeakValueDictionary()

def view(name):
    made[name] = widget = lm.generate("a", max_tokens=2).inspect()
    return widget

def alive():
    gc.collect()
    return sorted(made)

def sizes():
    gc.collect()
    runs = sum(type(one) is wb.Run for one in gc.get_objects())
    return len(registry), len(comm.get_comm_manager().comms), runs
"""


class Kernel:
    def __init__(self, client):
        self.client = client

    def request(self, kind, content, **metadata):
        """Send a message, and give what the kernel published for it."""
        message = self.client.session.msg(kind, content, metadata=metadata)
        self.client.shell_channel.send(message)
        heard = []
        while not heard or heard[-1].get("execution_state") != "idle":
            one = self.client.get_iopub_msg(timeout=180)
            if one["parent_header"].get("msg_id") == message["msg_id"]:
                assert one["msg_type"] != "error", one["content"]["evalue"]
                heard.append(one["content"])
        return heard

    def run(self, code, **metadata):
        content = {"code": code, "silent": False, "store_history": True}
        return self.request("execute_request", content, **metadata)

    def value(self, expression):
        return "".join(one.get("text", "") for one in self.run(f"print({expression})")).strip()

    def sizes(self, part=""):
        self.run("gc.collect();")  # comms are closed when the request ends
        return self.value(f"sizes(){part}")

    def tell(self, widget, data):
        self.request("comm_msg", {"comm_id": self.value(f"{widget}.model_id"), "data": data})

    def lives(self, *names):
        return [name for name in names if repr(name) in self.value("alive()")]


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel(startup_timeout=180)
    try:
        Kernel(client).run(SETUP)
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.notebook
class TestInAKernel:
    @pytest.mark.parametrize("metadata", [{"cellId": "again"}, {}], ids=["named", "unnamed"])
    def test_running_a_cell_again_adds_nothing(self, kernel, metadata):
        code = "display(lm.generate('a', max_tokens=2), wb.KVView(lm), lm.debug('a'))"
        kernel.run(code, **metadata)
        once = kernel.sizes()
        for _ in range(5):
            kernel.run(code, **metadata)
        assert kernel.sizes() == once

    def test_a_widget_lives_until_the_last_cell_that_shows_it_goes(self, kernel):
        kernel.run("display(view('twice'))", cellId="one")
        kernel.run("display(made['twice'])", cellId="two")
        kernel.run("pass", cellId="one")
        assert kernel.lives("twice")
        model_id = kernel.value("made['twice'].model_id")
        heard = kernel.run("gc.collect()", cellId="three", deletedCells=["two"])
        assert {"comm_id": model_id, "data": {}} in heard
        assert not kernel.lives("twice")

    def test_a_magic_within_the_cell_is_not_a_new_run_of_it(self, kernel):
        kernel.run("display(view('magic')); get_ipython().run_cell('pass')", cellId="magic")
        assert kernel.lives("magic")

    def test_a_widget_that_a_thread_displays_is_kept(self, kernel):
        start = "thread = threading.Thread(target=lambda: display(view('threaded')))"
        kernel.run(f"{start}; thread.start(); thread.join()", cellId="thread")
        assert kernel.lives("threaded")

    def test_a_debuggers_model_goes_without_waiting_for_the_collector(self, kernel):
        kernel.run("made['model'] = own = wb.toy('a', lambda _: {'a': 1}); gc.disable()")
        kernel.run("display(own.debug('a')); del own", cellId="debugger")
        assert kernel.value("'model' in made") == "True"
        kernel.run("pass", cellId="debugger")
        assert kernel.value("'model' in made, gc.enable()") == "False None"

    def test_a_steering_labs_model_goes_without_waiting_for_the_collector(self, kernel):
        kernel.run(
            f"import sys; sys.path.append({str(Path(tiny.__file__).parent)!r}); import hooked"
        )
        kernel.run("made['model'] = own = hooked.fresh_lm(); gc.disable()")
        lab = "wb.SteeringLab(own, [5, 6], wb.Steering({0: hooked.UP}), max_tokens=1)"
        kernel.run(f"display({lab}); del own", cellId="steering")
        assert kernel.value("'model' in made") == "True"
        kernel.run("pass", cellId="steering")
        assert kernel.value("'model' in made, gc.enable()") == "False None"

    def test_an_output_keeps_what_it_shows(self, kernel):
        kernel.run("out = ipywidgets.Output()")
        kernel.run("out.append_display_data(view('boxed').tree)", cellId="writer")
        kernel.run("pass", cellId="writer")
        assert kernel.lives("boxed")
        kernel.tell("out", {"method": "update", "state": {"outputs": []}})
        assert not kernel.lives("boxed")

    def test_a_box_and_out_keep_a_widget_until_told(self, kernel):
        kernel.run("box = ipywidgets.HBox([view('child')]); view('last')", cellId="value")
        for later in "123":
            kernel.run(later, cellId="value")
        assert kernel.lives("child", "last") == ["child", "last"]
        kernel.run("box.close(); del box\n%reset -f out")
        assert not kernel.lives("child", "last")

    def test_callbacks_keep_a_bounded_number(self, kernel):
        kernel.run(
            "clicks = iter(range(99)); button = ipywidgets.Button()\n"
            "button.on_click(lambda _: display(view(f'click {next(clicks)}')))"
        )
        for _ in range(display_tracker.CALLBACKS_KEPT + 1):
            kernel.tell("button", {"method": "custom", "content": {"event": "click"}})
        assert kernel.lives("click 0", "click 1") == ["click 1"]

    def test_unnamed_cells_keep_a_bounded_number(self, kernel):
        for index in range(display_tracker.SOURCES_KEPT + 1):
            kernel.run(f"display(view('source {index}'))")
        assert kernel.lives("source 0", "source 1") == ["source 1"]

    def test_a_progress_widget_goes_with_its_run(self, kernel):
        before = kernel.sizes("[:2]")
        kernel.run("from workbench.widgets import live; live.QUIET_SECONDS = 0")
        heard = kernel.run("lm.generate('a', max_tokens=9);", cellId="live")
        assert any(one.get("target_name") == "jupyter.widget" for one in heard)
        assert kernel.value("sizes()[:2]") == before
        assert kernel.value("any(type(o).__name__ == 'Live' for o in gc.get_objects())") == "False"
