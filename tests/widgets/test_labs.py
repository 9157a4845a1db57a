"""The labs' kernel side, driven by the messages that a browser would send."""

import collections
import gc
import itertools
import math
import re

import pytest
import tiny
from lab_scenes import labels, scene_of, send

import workbench as wb
from workbench.widgets.labs.layout import RADIUS, lay_out

PIECES = ["a", "b", "ab", "ba", "abb", " ", "\n", "1", "é", b"\xc3", b"\xa9"]
VOCAB = wb.toy(PIECES, lambda _: {"a": 1}).vocab


def test_the_browser_is_answered_even_if_an_edit_fails():
    lab = wb.TokenLab(VOCAB)
    with pytest.raises(AttributeError):
        send(lab, "nonsense")
    assert lab._scene["answers"] == "t"


@pytest.mark.parametrize(
    "call",
    [
        lambda: wb.ConstraintLab(3),
        lambda: wb.ConstraintLab(VOCAB, "a+"),
        lambda: wb.ConstraintLab(VOCAB, text=b"a"),
        lambda: wb.TokenLab(VOCAB, "\ud800"),
        lambda: wb.SamplerLab("a prompt"),
        lambda: wb.SamplerLab(tiny.uniform(), 3),
        lambda: wb.SamplerLab(tiny.uniform(), "a", [wb.TopK]),
        lambda: wb.SamplerLab(tiny.uniform().generate("a", max_tokens=1, trace=False)),
    ],
)
def test_bad_arguments_are_input_errors(call):
    with pytest.raises(wb.InputError):
        call()


class TestConstraintLab:
    @pytest.mark.parametrize("pattern", ["(ab)+1?", "a{1,2}b*", "[ab] é"])
    @pytest.mark.parametrize("text", ["", "a", "ab", "a ", "abb", "ab1", "b1a"])
    def test_it_agrees_with_re(self, pattern, text):
        words = ("".join(w) for n in range(7) for w in itertools.product("ab1 é", repeat=n))
        language = [word.encode() for word in filter(re.compile(pattern).fullmatch, words)]

        def viable(data):
            return any(word.startswith(data) for word in language)

        good = max(n for n in range(len(text) + 1) if viable(text[:n].encode()))
        allowed = {i for i in range(len(PIECES)) if viable(text[:good].encode() + VOCAB[i])}
        allowed |= VOCAB.eos_ids if re.fullmatch(pattern, text[:good]) else set()
        lab = wb.ConstraintLab(VOCAB, wb.Regex(pattern), text)
        scene = scene_of(lab)
        assert {token["id"] for token in scene["tokens"]["allowed"]} == allowed
        assert scene["tokens"]["count"] == len(allowed)
        assert scene["verdict"]["span"] == (None if good == len(text) else [good, len(text)])
        assert (scene["verdict"]["status"] == "complete") == bool(re.fullmatch(pattern, text))
        assert (lab.state is None) == (good < len(text))

    @pytest.mark.parametrize(
        ("kind", "source", "marked"),
        [
            ("regex", "é😀(a", "("),
            ("lark", 'start: "a"\nb: "c" $', "$"),
            ("lark", 'start: "a" missing', "missing"),
            ("lark", "start: A\nA: /a(/", "A: /a(/"),
            ("gbnf", 'root ::= "a"\nb ::= [z-a]', "["),
            ("schema", '{\n"type": ?}', "?"),
            ("schema", '{"title": "é", "items": {"type": "list"}}', '"list"'),
            ("schema", '{"$ref": "#/nowhere"}', "#/nowhere"),
            ("schema", "[" * 100_000, None),
            ("gbnf", "", None),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_an_error_is_marked_in_the_source(self, kind, source, marked):
        lab = wb.ConstraintLab(VOCAB)
        send(lab, "kind", kind=kind)
        gc.collect()  # or earlier widgets' finalizers may run at the bottom of the deep nesting
        error = send(lab, "source", kind=kind, source=source)["error"]
        assert (error["span"] and source[slice(*error["span"])]) == marked
        assert "\n" not in error["problem"]
        assert lab.constraint is lab.state is None
        assert "error" in send(lab, "append", token=0)

    def test_each_tab_starts_with_an_example_and_keeps_its_text(self):
        lab = wb.ConstraintLab(VOCAB, text="12")
        for kind in ("lark", "gbnf", "schema", "regex"):
            assert send(lab, "kind", kind=kind)["verdict"]["status"] == "incomplete"
        assert lab.text == "12"

    def test_an_edit_keeps_the_options_of_the_constraint(self):
        lab = wb.ConstraintLab(VOCAB, wb.Regex("a", re.IGNORECASE))
        send(lab, "source", kind="regex", source="b")
        assert lab.constraint == wb.Regex("b", re.IGNORECASE)
        lab.constraint = wb.JsonSchema({"type": "array"}, spacing="compact", extra_keys=False)
        assert (lab.constraint.spacing, lab.constraint.extra_keys) == ("compact", False)

    def test_tokens_can_be_appended_a_part_of_a_character_at_a_time(self):
        lab = wb.ConstraintLab(VOCAB, wb.Regex("aé+"), "ab")
        scene = send(lab, "append", token=PIECES.index(b"\xc3"))
        assert (lab.text, scene["partial"]) == ("a", r"\xc3")
        assert labels(scene["tokens"]["allowed"]) == [r"\xa9"]
        send(lab, "append", token=PIECES.index("a"))
        send(lab, "append", token=PIECES.index(b"\xa9"))
        assert lab.text == "aé"
        assert lab.state.complete

    def test_another_kind_of_constraint_is_shown_with_its_forced_text(self):
        choices = wb.Choices(["abba", "b"])
        lab = wb.ConstraintLab(VOCAB, choices, "a")
        scene = scene_of(lab)
        assert (scene["kind"], scene["next"]["forced"], scene["automaton"]) == (
            "given",
            "bba",
            None,
        )
        assert send(lab, "force")["verdict"]["status"] == "complete"
        assert (lab.constraint, lab.text) == (choices, "abba")

    def test_a_value_that_the_judge_refuses_is_marked(self):
        lab = wb.ConstraintLab(VOCAB, wb.JsonSchema({"uniqueItems": True}), '["é", "é"]')
        verdict = scene_of(lab)["verdict"]
        assert (verdict["status"], verdict["span"]) == ("invalid", [6, 9])

    @pytest.mark.parametrize(
        ("query", "sentence"),
        [
            ("ab", "'ab' is allowed."),
            ("abb", "'b' cannot come after 'ab'"),
            (r"\n", r"'\n' is refused"),
            (r"\xc3", "byte 0xC3"),
            ("#1", "'b' is refused"),
            ("<eos>", "not complete"),
            ("a1", "2 tokens"),
            ("z", "no such token"),
            ("#99", "out of range"),
        ],
    )
    def test_a_token_can_be_asked_about(self, query, sentence):
        lab = wb.ConstraintLab(VOCAB, wb.Regex("ab"))
        assert sentence in send(lab, "query", query=query)["tokens"]["verdict"]["sentence"]

    def test_a_search_finds_the_allowed_and_the_refused(self):
        tokens = send(wb.ConstraintLab(VOCAB, wb.Regex("ab")), "query", query="a")["tokens"]
        assert (labels(tokens["allowed"]), labels(tokens["refused"])) == (
            ["a", "ab"],
            ["abb", "ba"],
        )

    @pytest.mark.parametrize(
        "pattern", ["", "(a|b)*abb", r"[\w.]+@(\w+\.)+(com|org)", "[ab]*a.{5}"]
    )
    def test_in_the_picture_nothing_lies_on_a_state(self, pattern):
        automaton = wb.Regex(pattern).automaton(30)
        picture = lay_out(automaton)
        states = [state["at"] for state in picture["states"]]
        for one, other in itertools.combinations(states, 2):
            assert math.dist(one, other) > 2 * RADIUS
        for edge, drawn in zip(automaton.edges, picture["edges"], strict=True):
            points = drawn["points"]
            assert (points[0], points[-1]) == (states[edge.source], states[edge.target])
            for x, y in [drawn["at"], *points[1:-1]]:
                assert 0 < x < picture["width"]
                assert 0 < y < picture["height"]
                assert min(math.dist((x, y), state) for state in states) > RADIUS

    def test_a_large_automaton_is_cut_but_has_the_current_state(self):
        picture = scene_of(wb.ConstraintLab(VOCAB, wb.Regex("a{500}"), "a" * 300))["automaton"]
        assert len(picture["states"]) < 50
        assert any(edge["source"] == picture["current"] for edge in picture["edges"])

    @pytest.mark.parametrize("pattern", [r"\d", r"\S", r"[\w.]", r"[^\Wa]", r"[^\s@]", "[a-z]"])
    def test_an_edge_names_a_class_as_a_regex_would(self, pattern):
        assert [edge.label for edge in wb.Regex(pattern).automaton().edges] == [pattern]


class TestTokenLab:
    @pytest.mark.parametrize("text", ["", "the cat", "naïve 😀 x", "</s> a\n\tb", "e\u0301 ﬁ"])
    @pytest.mark.parametrize(
        "make",
        [
            tiny.byte_level_tokenizer,
            tiny.sentencepiece_tokenizer,
            lambda: tiny.sentencepiece_tokenizer(normalising=True),
        ],
    )
    def test_the_rows_line_up(self, make, text):
        tokenizer = make()
        vocab = wb.Vocabulary.from_tokenizer(tokenizer)
        lab = wb.TokenLab(vocab, text)
        assert lab.tokens == (tokenizer(text)["input_ids"] if text else [])
        ids, typed = [], b""
        for group in scene_of(lab)["spelling"]["groups"]:
            cells = [(int(b, 16), c["change"]) for c in group["characters"] for b in c["bytes"]]
            typed += bytes(byte for byte, change in cells if change != "added")
            for token in group["tokens"]:
                own = cells[slice(*token["span"])]
                assert bytes(b for b, change in own if change != "dropped") == vocab[token["id"]]
                ids.append(token["id"])
        assert (ids, typed.decode()) == (lab.tokens, text)

    @pytest.mark.real
    def test_dropped_characters_are_shown_where_they_stood(self, smollm):
        spelling = scene_of(wb.TokenLab(smollm.vocab, "ab\x04abab \x04"))["spelling"]
        characters = [char for group in spelling["groups"] for char in group["characters"]]
        assert [i for i, char in enumerate(characters) if char["change"]] == [2, 8]
        assert (spelling["dropped"], spelling["added"]) == ([r"\x04"], [])

    def test_text_that_cannot_be_spelled_or_is_too_long_is_an_error_in_place(self):
        lab = wb.TokenLab(tiny.uniform(context_length=4))
        assert "cannot spell" in send(lab, "text", text="az")["error"]
        scene = send(lab, "text", text="a" * 1000)
        assert (scene["spelling"]["hidden"], "model" in scene) == (600, False)
        assert scene["error"]

    def test_the_healed_probabilities_are_those_of_generate(self):
        weights = {"x": 1, "a": 4, "b": 3, "abx": 2, "bx": 2}
        lm = wb.toy(list(weights), lambda _: weights)
        lab = wb.TokenLab(lm, "xab")
        scene = scene_of(lab)
        assert lab.tail == [1, 2]
        assert [labels(row["new"]) for row in scene["healing"]["rows"]] == [["abx"], ["bx"]]
        assert scene["model"]["plain"][0]["probability"] == pytest.approx(4 / 12, abs=1e-3)
        assert scene["model"]["unchanged"] == pytest.approx(4 / 6 * 3 / 5)

        run = lm.generate("xab", heal=True, n=1000, max_tokens=1, seed=0)
        shown = collections.Counter()
        for row in scene["model"]["healed"]:
            shown[row["adds"]] += row["probability"]
        drawn = collections.Counter(output.text for output in run.outputs)
        assert sum(shown.values()) == pytest.approx(1, abs=1e-3)
        assert {text: n / 1000 for text, n in drawn.items()} == pytest.approx(dict(shown), abs=0.04)


def test_the_token_labs_next_tokens_and_a_verdict_name_a_partial_character():
    lm = wb.toy(["a", b"\xe9\xa6", b"\x96"], lambda _: {"a": 0.4, b"\xe9\xa6": 0.6})
    likeliest = scene_of(wb.TokenLab(lm, "a"))["model"]["plain"][0]["token"]
    assert likeliest["split"]["parts"][0]["text"] == "馀\N{EN DASH}馿"
    run = lm.generate("a", max_tokens=1, sampler=[wb.Greedy()])
    assert r"b'\xe9\xa6' was drawn" in str(run.why(1, 1))


def test_the_token_labs_healing_names_the_character_that_a_partial_token_is_of():
    lm = wb.toy(["a", "ab", b"\xe2\x87", b"\x92"], lambda _: {"a": 1})
    kept = scene_of(wb.TokenLab(lm, "⇒a"))["healing"]["kept"]
    assert kept[-1]["split"]["parts"] == [{"text": "⇒", "first": 3, "last": 3, "length": 3}]
