"""Version 2 of the run format, which stores what a search's branches share once."""

import copy
import json
import math
import pickle
import random
import tracemalloc
import zipfile
from dataclasses import FrozenInstanceError, asdict, astuple, fields, replace
from pathlib import Path

import pytest
import tiny

import controllers
import workbench as wb
from workbench.trace.run import lineage
from workbench.trace.storage import file, layout
from workbench.trace.storage.prefixes import FrontCoded, float_bits, front_code
from workbench.widgets.feed import DeltaFeed
from workbench.widgets.run_tree import RunTree

FIXTURE = Path(__file__).parent.parent / "fixtures" / "version-2.run"
"""`beams(80)`, saved in version 2. It is never written again."""


def toy(tokens=("a", "b", "ab", "ba1", "1", b"\xc3", b"\xa9"), eos=0.02):
    def odds(text):
        rng = random.Random(text)
        return {token: 0.1 + rng.random() ** 2 for token in tokens} | {"<eos>": eos}

    return wb.toy(list(tokens), odds)


def beams(length, **options):
    lm = toy("abcdefgh", eos=0)
    return lm.run(controllers.BeamSearch(8), max_tokens=length, seed=0, **options)


async def wander(seq):
    """Forks, heals, forces, rewinds and annotates at random, and prunes most of it."""
    rng, alive = seq.rng, [seq]
    for _ in range(20):
        one = alive[rng.integers(len(alive))].fork()
        alive.append(one)
        await one.gen(max_tokens=3, heal=bool(rng.integers(2)), stop="a1")
        one.append("éa" * int(rng.integers(2)))
        if len(one.tokens) > 4 and rng.integers(3) == 0:
            one.rewind(2)
        print(one.effect(lambda: 1))
    for one in alive[2:]:
        one.annotate(score=float(rng.random()))
        one.prune("enough")


SEARCHES = {
    "beam": controllers.BeamSearch(4),
    "groups": controllers.BeamSearch(4, groups=2),
    "stochastic": controllers.StochasticBeam(4),
    "smc": controllers.SMC(6, potential=lambda text, finished: -text.count("a"), threshold=0.9),
    "wander": tiny.script(wander),
}
OPTIONS = {
    "plain": {},
    "untraced": {"trace": False},
    "stop": {"stop": ["bb", "a1"]},
    "constraint": {"constraint": wb.Regex("[ab1é]{6,}")},
    "several": {"n": 2, "sampler": [wb.TopK(4)]},
}


@pytest.fixture
def always_compact(monkeypatch):
    monkeypatch.setattr(layout, "MIN_SHARED", 0)


def reloaded(run, folder):
    run.save(folder / "a.run")
    return wb.Run.load(folder / "a.run")


def version(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("workbench-run.json"))["version"]


def whole(run):
    """Every row as text, in which NaN equals NaN and a list differs from a tuple."""
    outputs = [astuple(output) for output in run.outputs + run.pruned]
    records = [replace(one, candidates=list(one.candidates or ())) for one in run.records]
    return [repr(row) for row in (*outputs, *records, *run.printed, *run.actions, *run.effects)]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("search", SEARCHES)
def test_a_loaded_search_is_the_same_in_every_field(search, options, always_compact, tmp_path):
    pruned = 0
    for seed in range(3):
        run = toy().run(SEARCHES[search], "ab", max_tokens=16, seed=seed, **OPTIONS[options])
        loaded = reloaded(run, tmp_path)
        assert version(tmp_path / "a.run") == 2
        assert whole(reloaded(loaded, tmp_path)) == whole(loaded) == whole(run)
        pruned += len(run.pruned)
    assert pruned


def test_pruned_outputs_need_not_agree_with_the_records(always_compact, tmp_path):
    run = beams(3)
    odd = [[0.0, -1.0], [-0.0, -1.0], [math.nan, -math.inf], [float("nan"), -2.0], []]
    run.pruned = [replace(run.pruned[0], logprobs=one, text="\ud800", data=b"") for one in odd]
    loaded = reloaded(run, tmp_path)
    loaded.records.clear()
    assert repr(loaded.pruned) == repr(run.pruned)


def test_deep_forks_are_stored_once_where_nothing_is_pruned(tmp_path):
    async def main(seq):
        for _ in range(150):
            seq = seq.fork()

    run = toy().run(tiny.script(main), "a")
    assert whole(reloaded(run, tmp_path)) == whole(run)
    assert version(tmp_path / "a.run") == 2


@pytest.mark.parametrize(
    "use",
    [
        lambda output: output,
        repr,
        astuple,
        asdict,
        lambda output: replace(output, pruned=None),
        lambda output: vars(copy.copy(output)),
        lambda output: vars(copy.deepcopy(output)),
        lambda output: vars(pickle.loads(pickle.dumps(output))),
        lambda output: [type(getattr(output, one.name)) for one in fields(output)],
        lambda output: (type(output), output.complete),
    ],
)
def test_a_pruned_output_acts_as_the_original_from_its_first_use(use, always_compact, tmp_path):
    run = beams(6, constraint=wb.Regex("[a-d]{3,}"))
    assert list(map(use, reloaded(run, tmp_path).pruned)) == list(map(use, run.pruned))


def test_a_pruned_output_is_frozen_and_has_lists_of_its_own():
    loaded = wb.Run.load(FIXTURE)
    with pytest.raises(FrozenInstanceError):
        loaded.pruned[0].text = ""
    for output, expected in zip(loaded.pruned, wb.Run.load(FIXTURE).pruned, strict=True):
        assert output == expected
        output.tokens.clear()
        assert output.tokens == []


def test_the_file_of_version_2_opens_whole():
    loaded, fresh = wb.Run.load(FIXTURE), beams(80)
    assert version(FIXTURE) == 2
    for old, new in zip(loaded.outputs + loaded.pruned, fresh.outputs + fresh.pruned, strict=True):
        assert old.logprobs == pytest.approx(new.logprobs, abs=1e-5)
        assert old.annotations == pytest.approx(new.annotations, abs=1e-5)
        assert replace(old, logprobs=new.logprobs, annotations=new.annotations) == new
    same = ["parent", "branch", "bytes", "kind"]
    assert loaded.steps[same].equals(fresh.steps[same])


def test_a_reader_of_version_1_refuses_only_the_runs_that_need_version_2(tmp_path, monkeypatch):
    small, large = beams(10), wb.Run.load(FIXTURE)
    runs = {"small": small, "large": large, "branched": replace(small, origin=large)}
    for name, run in runs.items():
        run.save(tmp_path / name)
        loaded = wb.Run.load(tmp_path / name)
        assert list(map(whole, lineage(loaded))) == list(map(whole, lineage(run)))
    monkeypatch.setattr(file, "VERSION", 1)
    assert whole(wb.Run.load(tmp_path / "small")) == whole(small)
    for name in ("large", "branched"):
        with pytest.raises(wb.FileError, match="upgrade"):
            wb.Run.load(tmp_path / name)


@pytest.mark.parametrize("trace", [True, False])
def test_a_saved_search_grows_in_step_with_its_length(trace, always_compact, tmp_path):
    def sizes(length):
        beams(length, trace=trace).save(tmp_path / "a.run")
        tracemalloc.start()
        try:
            wb.Run.load(tmp_path / "a.run")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        with zipfile.ZipFile(tmp_path / "a.run") as archive:
            return archive.getinfo("run.json").file_size, peak

    for short, long in zip(sizes(50), sizes(200), strict=True):
        assert long < 5 * short


def test_showing_a_search_spells_out_no_pruned_output(tmp_path):
    loaded = wb.Run.load(FIXTURE)
    (
        repr(loaded),
        loaded.steps,
        DeltaFeed(RunTree(loaded)).delta(),
        loaded.to_html(tmp_path / "a.html"),
    )
    assert not any({"text", "tokens", "logprobs", "data"} & set(vars(o)) for o in loaded.pruned)


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: run["pruned"]["tokens"]["shared"].__setitem__(0, 1),
        lambda run: run["pruned"]["text"]["shared"].__setitem__(5, 1000),
        lambda run: run["pruned"]["text"]["tails"].__setitem__(5, [1]),
        lambda run: run["pruned"]["logprobs"]["tails"].pop(),
        lambda run: run["pruned"]["data"]["index"].__setitem__(0, -1),
        lambda run: run["pruned"].update(data=front_code([])),
        lambda run: run["records"]["branch"].__setitem__(0, -1),
    ],
)
def test_columns_that_do_not_fit_are_refused_on_loading(damage, tmp_path):
    with zipfile.ZipFile(FIXTURE) as source, zipfile.ZipFile(tmp_path / "a.run", "w") as target:
        plain = json.loads(source.read("run.json"))
        damage(plain)
        for name in source.namelist():
            target.writestr(name, json.dumps(plain) if name == "run.json" else source.read(name))
    with pytest.raises(wb.FileError, match="damaged"):
        wb.Run.load(tmp_path / "a.run")


@pytest.mark.parametrize(
    ("kind", "items", "key"),
    [
        (list, [0, 1, 2], None),
        (bytes, [0, 255], None),
        ("".join, "aé😀", None),
        (list, [0.0, -0.0, math.nan], float_bits),
    ],
)
def test_front_coding_is_exact_and_as_small_as_the_prefix_tree(kind, items, key):
    rng = random.Random(0)
    for count in range(60):
        sequences = [kind(rng.choices(items, k=rng.randrange(7))) for _ in range(count)]
        coded = front_code(sequences, key)
        found = FrontCoded(**coded)
        assert repr([found[row] for row in range(len(found))]) == repr(sequences)
        prefixes = {repr(one[: end + 1]) for one in sequences for end in range(len(one))}
        assert sum(map(len, coded["tails"])) == len(prefixes)
