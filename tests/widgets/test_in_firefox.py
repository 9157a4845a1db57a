"""The exported page in Firefox, from a file, on a SentencePiece vocabulary."""

import pytest
import tiny

import workbench as wb

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_tree_is_drawn_and_takes_clicks_and_keys(firefox, tmp_path, width):
    lm = tiny.sentencepiece_lm()
    run = lm.run(tiny.playing(wb.Fork([wb.Splice(" 首"), wb.Splice(" the")])), "the")
    run.to_html(tmp_path / "run.html")
    firefox.open((tmp_path / "run.html").as_uri(), width)
    chips = firefox.texts(".wb-viewport .wb-chip")
    assert chips[-6:] == ["·the", "·", "首1/3", "首2/3", "首3/3", "·the"]
    cut_off = "[...document.querySelectorAll('.wb-frame, .wb-viewport .wb-chip')]"
    assert firefox.evaluate(f"{cut_off}.filter((one) => one.scrollWidth > one.clientWidth)") == []
    last = run.outputs[1].last_record
    firefox.click(f'.wb-viewport [data-node="{last}"]')
    assert firefox.texts(f'.wb-text .wb-selected[data-node="{last}"]') == [" the"]
    firefox.press("\ue013")  # the arrow up
    assert firefox.texts(".wb-text .wb-partial") == ["首"]
