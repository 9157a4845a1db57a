"""The charts as matplotlib figures."""

import math

import pytest
import tiny

import workbench as wb


@pytest.fixture(scope="module")
def run():
    lm = wb.toy(["a", "b", "$"], lambda _: {"a": 0.6, "b": 0.3, "$": 0.1})
    actions = wb.Splice("$"), wb.Sample(lm.vocab.only([1])), wb.Sample(lm.vocab.only([0, 1]))
    return lm.run(tiny.playing(*actions), "a", sampler=[wb.Greedy()])


def heights(axes):
    return sorted((bar.get_x(), bar.get_height()) for bar in axes.patches)


def test_the_figures_plot_the_traces_numbers(run):
    logprob, mask, latency, kept = run.figure().axes
    assert [y for _, y in heights(logprob)] == pytest.approx(
        [-math.log(p) for p in (0.1, 0.3, 0.6)]
    )
    assert [y for _, y in heights(mask)] == [1, 2]
    assert kept.lines[0].get_ydata() == pytest.approx([0.1, 0.3, 0.9])
    assert latency.patches[-1].get_data().values == pytest.approx(1000 * run.timings.wall)


@pytest.mark.parametrize("chart", ["logprob", "mask", "latency"])
@pytest.mark.slow
def test_each_chart_can_be_saved_also_of_a_run_that_wrote_nothing(run, chart, tmp_path):
    for source in (run, tiny.uniform().generate("a", max_tokens=0)):
        source.figure(chart).savefig(tmp_path / "a.pdf")
        assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_bad_arguments_are_named(run):
    with pytest.raises(wb.InputError, match="'latency', 'all', not 'entropy'"):
        run.figure("entropy")
    with pytest.raises(wb.InputError, match="one of 1 outputs"):
        run.figure(output=1)
    with pytest.raises(wb.InputError, match="trace=False"):
        tiny.uniform().generate("a", max_tokens=1, trace=False).figure()


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(("token", "shown"), [("$^$", "'$^$'"), (" 中\n", r"' \u4e2d\n'")])
def test_the_mask_chart_names_the_costliest_token_as_text(token, shown):
    lm = wb.toy(["a", token], lambda _: {"a": 0.9, token: 0.1})
    actions = [wb.Sample(lm.vocab.only([index])) for index in (0, 1, 0)]
    figure = lm.run(tiny.playing(*actions), "a").figure("mask")
    figure.draw_without_rendering()  # as mathematics, the token would raise
    (label,) = figure.axes[1].texts
    assert (label.get_text(), label.xy) == (shown, pytest.approx((1, 0.1)))
    assert not lm.generate("a", max_tokens=3).figure("mask").axes[1].texts
