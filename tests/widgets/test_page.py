"""The exported page in a browser with the network off; and there, the tree's own behaviour."""

import io
import itertools
import json
import random
import re
from collections import Counter
from dataclasses import replace

import families
import hooked
import pytest
import tiny
from PIL import Image
from playwright.sync_api import expect

import controllers
import workbench as wb
from workbench.text.images import ImageNote
from workbench.trace.records import LensRecord
from workbench.widgets import assets
from workbench.widgets.feed import DeltaFeed
from workbench.widgets.run_tree import RunTree

pytestmark = pytest.mark.browser

HOSTILE = '</script><img src=x onerror="window.hacked=1"><!--$x'


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a run's page, and afterwards checks that it raised nothing and fetched nothing."""
    context, trouble = chromium.new_context(offline=True), []

    def opened(run, width=1100):
        run.to_html(tmp_path / "run.html")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request",
            lambda one: (
                one.url.endswith("run.html")
                or one.url.startswith("data:")
                or trouble.append(one.url)
            ),
        )
        page.goto((tmp_path / "run.html").as_uri())
        page.locator(".wb-inspector").focus()
        return page

    expect.set_options(timeout=30_000)
    yield opened
    context.close()
    assert trouble == []


def selected(page):
    return page.locator(".wb-text .wb-selected")


def test_a_thought_is_a_fold_and_a_call_is_a_box(show):
    lm = families.family("Qwen3.5")
    call = (
        f"<tool_call>\n<function=weather>\n<parameter=city>\n{HOSTILE}\n</parameter>\n</function>"
    )
    reply = f"Let me see.\n</think>\n\nOne moment.\n{call}\n</tool_call>"
    page = show(lm.run(families.writing(lm, reply), families.QUESTION, tools=[families.weather]))
    fold, box = page.locator(".wb-text details"), page.locator(".wb-text .wb-call")
    expect(fold).to_have_text(re.compile(r"^Thought\d+ tokens<think>\s*Let me see.\s*</think>\s*$"))
    expect(fold.locator(".wb-piece").first).to_be_hidden()
    expect(box.locator(".wb-section-title")).to_have_text(
        f"Tool callweather(city={json.dumps(HOSTILE)})"
    )
    expect(box).not_to_contain_text("moment")
    fold.locator("summary").click()
    fold.get_by_text("</think>").click()
    expect(selected(page)).to_have_text("</think>")
    fold.locator("summary").click()
    expect(selected(page)).to_be_hidden()
    page.locator(".wb-inspector").press("ArrowLeft")
    expect(selected(page)).to_be_visible()
    assert page.evaluate("window.hacked") is None


def test_the_page_explains_offline_and_hostile_text_stays_text(show):
    async def main(seq):
        print(HOSTILE)
        seq.variables[HOSTILE] = HOSTILE
        await seq.gen(max_tokens=1, constraint=wb.Regex("a|b"), sampler=[wb.Greedy()])
        seq.annotate(score=HOSTILE, **{HOSTILE: 1})
        seq.fork().prune(HOSTILE)

    lm = wb.toy(["a", "b", HOSTILE], lambda _: {"a": 0.3, "b": 0.2, HOSTILE: 0.5})
    lm.engine.name = HOSTILE
    page = show(lm.run(tiny.script(main), HOSTILE))
    page.get_by_text("masked: why?").click()
    expect(page.locator(".wb-answer")).to_contain_text(f"The constraint refuses '{HOSTILE}'")
    for typed, answer in [("b", "Greedy() removed 'b'"), ("c", "Other tokens need the model")]:
        page.locator(".wb-try input").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator(".wb-answer")).to_contain_text(answer)
    page.get_by_label("colour by").select_option(HOSTILE)
    for part in (".wb-text", ".wb-variables", ".wb-printed", '[data-reason="pruned"]'):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert page.title() == f"A run of {HOSTILE}"
    assert (page.locator("img").count(), page.evaluate("window.hacked")) == (0, None)


def test_keys_walk_the_tree_and_find_the_costliest_masks(show):
    lm = wb.toy("abc", lambda _: {"a": 0.6, "b": 0.3, "c": 0.1})
    rows = ["abac", "baaa"]
    spelling = tiny.controller(
        lambda seq: (
            wb.Sample(seq.vocab.only(seq.vocab.encode(rows[seq.branch[0]][len(seq) - 1])))
            if len(seq) < 5
            else wb.Stop()
        )
    )
    page = show(lm.run(spelling, "a", n=2))
    walk = "ArrowRight 3 ArrowDown 4 ArrowLeft 2 ArrowLeft 0 ArrowRight 2 ArrowUp 1 m 7 m 3 Home 1"
    for key, node in re.findall(r"(\w+) (\d)", walk):
        page.keyboard.press(key)
        expect(selected(page)).to_have_attribute("data-node", node)


def test_the_prompt_and_a_branch_fold_and_a_selection_unfolds_them(show):
    page = show(
        tiny.uniform().run(tiny.playing(wb.Fork([wb.Splice("bbb"), wb.Splice("cc")])), "a" * 20)
    )
    chips = page.locator(".wb-viewport .wb-chip")
    expect(chips).to_have_count(6 + 5)
    page.get_by_text("+ 14 prompt tokens").click()
    expect(chips).to_have_count(20 + 5)
    page.locator(".wb-dot").first.click()
    expect(page.get_by_text("+ 3 folded")).to_be_visible()
    expect(chips).to_have_count(20 + 2)
    page.keyboard.press("End")
    expect(chips).to_have_count(20 + 5)


def test_a_crowded_tree_draws_what_is_in_view_and_pans_and_zooms(show):
    page = show(tiny.uniform().generate("a", n=64, max_tokens=80, seed=0), width=700)
    box, chips = page.locator(".wb-viewport"), page.locator(".wb-viewport .wb-chip")
    expect(chips.first).to_be_visible()
    assert chips.count() < 1000
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    before, corner = selected(page).get_attribute("data-node"), box.bounding_box()
    page.mouse.move(corner["x"] + 400, corner["y"] + 250)
    page.mouse.down()
    page.mouse.move(corner["x"] + 100, corner["y"] + 50)
    page.mouse.up()
    assert box.evaluate("box => [box.scrollLeft, box.scrollTop]") == [300, 200]
    expect(selected(page)).to_have_attribute("data-node", before)
    page.get_by_role("button", name="fit").click()
    expect(chips).to_have_count(0)
    assert box.evaluate("box => box.scrollHeight <= box.clientHeight")
    box.click(position={"x": 150, "y": 200})
    expect(selected(page)).not_to_have_attribute("data-node", before)
    page.keyboard.press("0")
    expect(page.locator(".wb-viewport .wb-selected")).to_be_in_viewport()


def test_branches_share_a_row_until_they_differ(show):
    page = show(tiny.reciting("x", "y").generate(n=1000))
    expect(page.locator(".wb-viewport .wb-chip")).to_have_text(["<bos>", "x", "y", "<eos>"])
    expect(page.locator(".wb-viewport .wb-ending")).to_have_text("eos1,000 branches")


def test_branches_that_were_pruned_at_one_token_keep_their_score_and_reason(show):
    async def main(seq):
        for fork in seq.fork(2):
            fork.append("b")
            fork.annotate(score=-1.5)
            fork.prune("too low")

    page = show(tiny.uniform().run(tiny.script(main), "a"))
    expect(page.locator('[data-reason="pruned"]')).to_contain_text(
        "2 branches · at step 0 · too low · score -1.5"
    )


def test_a_split_character_has_the_logprob_of_all_its_tokens(show):
    lm = wb.toy(["a", b"\xf0\x9f", b"\x98\x80"], lambda _: {b"\xf0\x9f": 0.5, b"\x98\x80": 0.5})
    page = show(lm.run(tiny.playing(*(wb.Sample(lm.vocab.only([i])) for i in (1, 2))), "a"))
    expect(page.locator(".wb-text").get_by_text("😀")).to_have_attribute(
        "title", "sampled, logprob -1.39\n2 tokens, with the bytes f0 9f | 98 80"
    )
    page.get_by_label("colour by").select_option("probability masked")
    expect(selected(page)).to_have_attribute(
        "title", re.compile("^sampled, probability masked 50.0%")
    )


def test_sentencepiece_bytes_read_as_the_characters_that_they_make(show):
    lm = tiny.sentencepiece_lm()
    draws = [wb.Sample(lm.vocab.only([token])) for token in lm.vocab.encode("首😀")[-7:-1]]
    page = show(lm.run(tiny.playing(*draws), "the cat"))
    chips = page.locator(".wb-viewport .wb-sampled")
    smileys = "😀\N{EN DASH}😿"
    expect(chips).to_have_text(["首1/3", "首2/3", "首3/3", "emoji1/4", "emoji2/4", f"{smileys}3/4"])
    expect(chips.nth(1)).to_have_attribute("title", re.compile("bytes: a6\nbyte 2 of 3 of 首"))
    expect(page.locator(".wb-candidates .wb-taken td").first).to_have_text("首1/3")
    chips.nth(2).click()
    expect(page.locator(".wb-candidates .wb-taken td").first).to_have_text("首3/3")
    expect(page.locator(".wb-inspector")).not_to_contain_text("\\x")


def test_candidates_show_what_they_would_complete_and_a_fork_leaves_a_character_open(show):
    endings = {b"\x96": 0.6, b"\x86": 0.3, "a": 0.1}
    lm = wb.toy(["a", b"\xe9\xa6", b"\x96", b"\x86"], lambda _: endings)
    fork = wb.Fork([wb.Sample(lm.vocab.only([token])) for token in (2, 3)])
    page = show(lm.run(tiny.playing(wb.Splice([1]), fork), "a"))
    expect(page.locator(".wb-candidates td:first-child")).to_have_text(["首3/3", "馆3/3", "a"])
    expect(page.locator(".wb-viewport .wb-forced")).to_have_text("馀\N{EN DASH}馿2/3")


def test_the_costliest_mask_can_be_a_forced_token(show):
    lm = wb.toy("abc", lambda _: {"a": 0.9, "b": 0.09, "c": 0.01})
    page = show(lm.generate("a", constraint=wb.Regex("a[bc]c[ab]"), sampler=[wb.Greedy()]))
    for node in ("3", "2", "1", "4"):
        page.keyboard.press("m")
        expect(selected(page)).to_have_attribute("data-node", node)


def test_a_text_that_was_read_has_no_mask_chart(show):
    captions = show(tiny.uniform().read("abc", "a")).locator(".wb-caption b")
    expect(captions).to_have_text(["\N{MINUS SIGN}logprob, nats", "latency, ms"])


def test_steps_without_a_pass_do_not_set_the_latency_axis(show):
    run = tiny.uniform().generate("a", max_tokens=8, seed=0)
    for index, step in enumerate(run.step_records):
        seconds = dict.fromkeys(step.seconds, 0.0001) | {"forward": 0.0 if index % 4 else 0.03}
        run.step_records[index] = replace(step, seconds=type(step.seconds)(seconds))
    chart = show(run).locator(".wb-band").last
    expect(chart.locator("text").nth(2)).to_have_text("40")
    expect(chart.locator(".wb-overflow")).to_have_count(0)


def weighted(text):
    return {"a": 1 + len(text) % 3, "b": 2.2 + text.count("a"), "c": 1.7, "<eos>": 0.2}


@pytest.mark.parametrize(
    ("search", "why"),
    [
        (controllers.BeamSearch(3), "fell out of the beam · score .* best next token would score"),
        (controllers.StochasticBeam(3), "fell out of the beam · score .* reaches a score of"),
        (controllers.BestOfN(4), "outscored · score"),
        (
            controllers.SMC(6, lambda text, _: text.count("c"), threshold=1),
            "resampled .* of the weight",
        ),
    ],
)
def test_a_search_opens_on_its_winner_and_says_when_and_why_the_others_went(show, search, why):
    run = wb.toy("abc", weighted).run(search, "a", max_tokens=6, seed=0)
    page = show(run)
    text, rows = page.locator(".wb-text .wb-body"), page.locator(".wb-ranks tbody tr")
    expect(text).to_have_text("a" + run.text)
    expect(page.locator(".wb-outcome .wb-won")).to_be_visible()
    expect(page.locator(".wb-viewport .wb-won")).to_be_in_viewport()
    expect(rows.first).to_have_attribute("aria-current", "true")
    expect(rows.first).to_contain_text(f"★ winner{run.outputs[0].annotations['score']:.4g}")
    others = [*run.outputs[1:], *(one for one in run.pruned if one.pruned == "outscored")]
    others.sort(key=lambda one: -one.annotations["score"])
    copies = Counter(
        (f"{one.annotations['score']:.4g}", one.text) for one in [run.outputs[0], *others]
    )
    assert rows.locator("td:nth-child(2)").all_inner_texts() == [score for score, _ in copies]
    places = rows.locator("td:first-child").all_inner_texts()
    assert [int(place.partition("\N{MULTIPLICATION SIGN}")[2] or 1) for place in places] == list(
        copies.values()
    )
    rows.last.click()
    expect(text).to_contain_text("a" + others[-1].text)
    page.locator('.wb-viewport [data-reason="pruned"]').last.click()
    expect(page.locator(".wb-outcome")).to_contain_text(re.compile(rf"at step \d+ · {why}"))


def test_a_row_of_copies_says_that_its_weight_is_that_of_one(show):
    run = wb.toy("abc", weighted).run(controllers.SMC(8), "a", max_tokens=1, seed=0)
    assert len({output.text for output in run.outputs}) < len(run.outputs)
    expect(show(run).locator(".wb-ranking")).to_contain_text("each copy has its row's weight")


def test_a_winner_that_wraps_is_whole_above_its_rivals(show):
    page = show(tiny.uniform().run(controllers.BestOfN(3), "a", max_tokens=50, seed=0))
    badges = page.locator(".wb-viewport .wb-ending")
    expect(badges).to_have_count(3)
    top = min(badges.all(), key=lambda badge: badge.bounding_box()["y"])
    expect(top).to_contain_text("winner")


def test_a_small_run_has_no_large_empty_panel(show):
    page = show(tiny.uniform().generate("a", max_tokens=2, seed=0), width=1280)
    expect(page.locator(".wb-viewport .wb-ending")).to_be_visible()
    assert page.locator(".wb-viewport").bounding_box()["height"] < 60
    assert page.locator(".wb-inspector").bounding_box()["height"] < 450


LAY_OUT = """async ([sources, delta, limit]) => {
  const load = (code) => import(URL.createObjectURL(new Blob([code], {type: "text/javascript"})));
  const [{Store}, {Trie}, {TreeLayout}] = await Promise.all(sources.map(load));
  const trie = new Trie(new Store(delta));
  const measure = ({type, node}) => type === "token" ? 20 + 9 * (node % 4) : 90;
  const folds = {folded: new Set(), opened: new Set(trie.roots)};
  const {lines, itemOf, edges, width} = new TreeLayout(trie, measure, limit ?? Infinity, folds);
  return {lines, edges, width, drawn: [...trie.standIn].every((node) => itemOf[node])};
}"""


def lay_out(chromium, run, limit):
    page = chromium.new_page()
    sources = [assets.script(name) for name in ("store.js", "trie.js", "tree_layout.js")]
    layout = page.evaluate(LAY_OUT, [sources, DeltaFeed(RunTree(run)).delta(), limit])
    page.close()
    return layout


@pytest.mark.parametrize("limit", [None, 600])
@pytest.mark.parametrize("seed", range(4))
def test_in_any_tree_every_token_is_drawn_and_no_item_or_line_crosses_another(
    chromium, seed, limit
):
    async def main(first):
        rng, live = random.Random(seed), [first]
        for _ in range(150):
            seq, move = rng.choice(live), rng.random()
            seq.append("".join(rng.choices("abcd", k=rng.randint(0, 4))))
            if move < 0.2:
                live.append(seq.fork())
            elif move < 0.5:
                seq.rewind(min(len(seq) - 1, rng.randint(1, 3)))
            elif move < 0.62 and len(live) > 1:
                live.remove(seq)
                seq.prune("bad")

    layout = lay_out(chromium, tiny.uniform().run(tiny.script(main), "a" * 9), limit)
    assert layout["drawn"]
    for line in layout["lines"]:
        spans = sorted((item["x"], item["x"] + item["width"]) for item in line)
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(spans))
    for edge in (edge for edge in layout["edges"] if edge["type"] == "elbow"):
        for line in layout["lines"][int(edge["above"]) + 1 : edge["line"]]:
            assert not any(i["x"] < edge["from"] < i["x"] + i["width"] for i in line)


def test_backtracking_does_not_indent_and_deep_forks_do_not_overflow(chromium):
    async def retrying(seq):
        for _ in range(200):
            seq.append("bb")
            seq.rewind(2)
            seq.append("a")

    async def forking(seq):
        for _ in range(4000):
            seq.fork().append("b")
            seq.append("a")

    assert lay_out(chromium, tiny.uniform().run(tiny.script(retrying), "a"), 600)["width"] <= 600
    assert lay_out(chromium, tiny.uniform().run(tiny.script(forking), "a"), None)["drawn"]


def test_an_image_stands_in_the_text_for_its_placeholders(show):
    run, file = tiny.uniform().generate("abbbc", max_tokens=2, seed=0), io.BytesIO()
    Image.new("RGB", (30, 20), "red").save(file, "JPEG")
    run.prompt = replace(run.prompt, images=((1, ImageNote("", 30, 20, file.getvalue())),))
    text = show(run).locator(".wb-text .wb-body")
    expect(text).to_have_text("ac" + run.text)
    expect(text.locator("img")).to_have_js_property("naturalWidth", 30)


def test_the_lens_has_each_layers_top_token_and_follows_the_selection(show):
    run = hooked.fresh_lm().generate([5, 6], layers="all", max_tokens=80, ignore_eos=True, seed=0)
    run.records[2].lens = (
        LensRecord(0, 9, HOSTILE.encode(), -0.7),
        LensRecord(1, run.records[2].token, b" a", 0.0),
    )
    page = show(run)
    lens = page.locator(".wb-lens")
    expect(lens.locator("tbody th")).to_have_text(["1", "0"])
    expect(lens.locator("td.wb-selected span")).to_have_text(["·a", HOSTILE.replace(" ", "·")])
    expect(lens.locator("td.wb-selected small")).to_have_text(["100%", "50%"])
    expect(lens.locator("td.wb-selected.wb-agrees span")).to_have_text(["·a"])
    lens.locator('td[data-node="4"]').first.click()
    expect(page.locator(".wb-step .wb-heading")).to_contain_text("record 4")
    page.keyboard.press("End")
    expect(lens.locator(".wb-heading")).to_contain_text("tokens 21 to 80 of 80")
    lens.scroll_into_view_if_needed()
    expect(lens.locator('th.wb-selected[data-node="81"]')).to_be_in_viewport(ratio=0.9)
    expect(lens.locator("img")).to_have_count(0)


def test_steered_tokens_are_marked_and_share_no_row_with_plain_ones(show):
    faint = wb.Steering({0: hooked.UP}, scale=1e-4)
    fork = wb.Fork([wb.Sample(), wb.Sample(steering=faint)])
    run = hooked.fresh_lm().run(tiny.playing(fork, wb.Sample()), [5, 6], sampler=[wb.Greedy()])
    assert run.outputs[0].tokens == run.outputs[1].tokens
    page = show(run)
    expect(page.locator(".wb-canvas .wb-sampled")).to_have_count(4)
    steered = page.locator(".wb-canvas .wb-steered")
    expect(steered).to_have_attribute("title", re.compile("steered at layer 0 by 0.000674"))
    steered.click()
    expect(page.locator(".wb-step")).to_contain_text("steered at layer 0")
    expect(page.locator(".wb-text .wb-steered")).to_have_count(1)
    expect(page.locator(".wb-lens")).to_be_hidden()
