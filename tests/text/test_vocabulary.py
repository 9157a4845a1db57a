import copy
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import tokenizers
import torch
import transformers

import workbench as wb

TOKENIZERS = {
    "byte-level": tiny.TOKENIZER,
    "byte-fallback": tiny.sentencepiece_tokenizer(),
    "normalising": tiny.sentencepiece_tokenizer(normalising=True),
}
PIECES = [*"ab \n\t▁é끝😀ﬁ²", "the", "  ", "<s>", "<|end|>", "<think>", "<0x41>", "<unk>"]


@pytest.fixture(params=TOKENIZERS)
def tokenizer(request):
    return TOKENIZERS[request.param]


def test_plain_text_encodes_to_exactly_its_bytes(tokenizer):
    vocab, rng = wb.Vocabulary.from_tokenizer(tokenizer), random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(PIECES, k=rng.randrange(8)))
        tokens = vocab.encode(text)
        assert b"".join(vocab[token] for token in tokens) == text.encode()
        assert not set(tokens) & set(tokenizer.added_tokens_decoder)


def test_plain_text_is_cut_as_the_tokenizer_cuts_it(tokenizer):
    vocab = wb.Vocabulary.from_tokenizer(tokenizer)
    text = " the cat sat on the blue log"
    assert vocab.encode(text) == tokenizer.encode(text, add_special_tokens=False)


def test_token_bytes_decode_as_the_tokenizer_decodes(tokenizer):
    vocab, rng = wb.Vocabulary.from_tokenizer(tokenizer), random.Random(0)
    whole = [i for i, data in enumerate(vocab) if data.isascii() and i not in vocab.control_ids]
    for _ in range(200):
        tokens = vocab.encode("é") + rng.choices(whole, k=5)
        assert vocab.decode(tokens) == tokenizer.decode(tokens)


def test_byte_fallback_gives_two_ids_the_same_bytes():
    vocab = wb.Vocabulary.from_tokenizer(TOKENIZERS["byte-fallback"])
    assert len(vocab.where(lambda data: data == b"a")) == 2


def test_added_runs_of_whitespace_stay_available_to_plain_text():
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.add_tokens(["    "])
    vocab = wb.Vocabulary.from_tokenizer(tokenizer)
    assert vocab.encode("a    b") == tokenizer.encode("a    b", add_special_tokens=False)


def test_control_tokens_have_names_but_no_text():
    vocab = wb.Vocabulary.from_tokenizer(tiny.TOKENIZER)
    tokens = [vocab.special("<|end|>"), vocab.special("<think>"), *vocab.encode("hi")]
    assert vocab[tokens[0]] == b"<|end|>"
    assert vocab.decode(tokens) == "<think>hi"
    assert vocab.decode(tokens, control=True) == "<|end|><think>hi"
    assert tokens[0] not in vocab.where(lambda data: True)
    with pytest.raises(wb.InputError, match="'hi' is not a control token"):
        vocab.special("hi")


def test_eos_ids_are_the_union_of_all_that_name_one():
    config = SimpleNamespace(eos_token_id=[4, 9999], vocab_size=len(tiny.TOKENIZER))
    assert wb.Vocabulary.from_tokenizer(tiny.TOKENIZER, config).eos_ids == {2, 4}


@pytest.mark.parametrize("favourite", [2, 4])
def test_a_run_ends_on_either_eos(favourite):
    lm = tiny.quiet_lm(tiny.tiny_model(eos_token_id=4))
    run = lm.run(tiny.playing(wb.Sample(bias={favourite: 100})), "the")
    assert (run.text, run.outputs[0].finish_reason) == ("", "eos")


@pytest.mark.slow
def test_padding_is_never_drawn():
    size = len(tiny.TOKENIZER)
    model = tiny.tiny_model(vocab_size=size + 100)
    model.lm_head.weight.data[size:] *= 30
    lm = tiny.quiet_lm(model)
    assert lm.sequence("the").logprobs().argmax() >= size
    flatten = [lambda logits, context: torch.zeros_like(logits)]
    everything = tiny.controller(lambda seq: wb.Sample(~seq.vocab.only([])))
    runs = [lm.generate("the", n=8, max_tokens=8, sampler=s) for s in ([wb.Greedy()], [], flatten)]
    for run in [*runs, lm.run(everything, "the", max_tokens=30)]:
        assert run.steps.token.max() < size
        assert set(run.steps.mask_size.dropna()) == {size}


@pytest.mark.slow
def test_ids_beyond_the_logits_are_never_drawn_or_forced():
    size = len(tiny.TOKENIZER) - 2
    lm = tiny.quiet_lm(tiny.tiny_model(vocab_size=size))
    lost = tiny.TOKENIZER.decode([size])
    assert len(lm.vocab) == len(lm.sequence("a").logprobs()) == size
    run = lm.run(tiny.playing(wb.Splice(lost), wb.Sample(lm.vocab.where(bytes.isalpha))), "a")
    assert run.text.startswith(lost)
    assert max(run.outputs[0].tokens) < size
    with pytest.raises(wb.InputError, match="out of range"):
        lm.sequence([size])


def test_token_sets_combine_like_sets():
    vocab = wb.Vocabulary.from_tokenizer(tiny.TOKENIZER)
    upper, short = vocab.where(bytes.isupper), vocab.where(lambda data: len(data) == 1)
    assert set(upper & short) == set(upper) & set(short) != set()
    assert set(upper | short) == set(upper) | set(short)
    assert set(short - upper) == set(short) - set(upper)
    assert set(~upper) == set(range(len(vocab))) - set(upper)
    assert np.asarray(upper).sum() == len(upper)
    assert vocab.where(bytes.isupper) is upper is copy.deepcopy(upper)


def test_token_sets_belong_to_their_vocabulary():
    first, second = tiny.uniform("aB").vocab, tiny.uniform("Ba").vocab
    assert [list(v.where(bytes.isupper)) for v in (first, second, first)] == [[1], [0], [1]]


def test_spelling_goes_back_when_the_longest_token_leads_nowhere():
    vocab = tiny.uniform(["a", "ab", "bc"]).vocab
    assert vocab.encode("ababc") == [1, 0, 2]
    with pytest.raises(wb.InputError, match="cannot spell 'x' at byte 3"):
        vocab.encode("abcx")


@pytest.mark.parametrize("token", [-1, 10**6, 1.0, "a", True, None])
def test_a_bad_token_id_is_refused(token):
    with pytest.raises(wb.InputError, match="token id"):
        tiny.uniform().sequence([0, token])


def test_a_lone_surrogate_is_refused():
    with pytest.raises(wb.InputError, match=r"surrogate.*index 1"):
        tiny.uniform().sequence("a\ud800")


def test_a_tokenizer_without_exact_bytes_is_refused():
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({"a": 0}, unk_token="a"))
    backend.decoder = tokenizers.decoders.WordPiece()
    with pytest.raises(wb.ModelError, match="WordPiece"):
        wb.Vocabulary.from_tokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=backend))


def test_the_stream_decoder_never_splits_a_character():
    rng = random.Random(0)
    for _ in range(200):
        data = "".join(rng.choices(PIECES, k=6)).encode()
        cuts = [0, *sorted(rng.choices(range(len(data)), k=5)), len(data)]
        decoder = wb.StreamDecoder()
        pieces = [decoder.push(data[a:b]) for a, b in itertools.pairwise(cuts)]
        assert "".join(pieces) == data.decode()
        assert decoder.flush() == ""


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "partial", "control"), [(tiny.SMOLLM, 313, 17), (tiny.GPT2, 344, 1)]
)
def test_real_vocabularies(name, partial, control):
    vocab, tokenizer = wb.Vocabulary.load(name), transformers.AutoTokenizer.from_pretrained(name)
    assert sum(data.decode(errors="ignore").encode() != data for data in vocab) == partial
    assert len(vocab.control_ids) == control
    for token in range(0, len(vocab), 7):
        assert vocab[token].decode(errors="replace") == tokenizer.decode([token])
    text = "Naïve 끝 😀  x = 1234;\n\n\tdone <|"
    assert vocab.encode(text) == tokenizer.encode(text, add_special_tokens=False)
    loaded = tiny.pretrained(name).vocab
    assert (list(vocab), vocab.eos_ids, vocab.bos_id) == (
        list(loaded),
        loaded.eos_ids,
        loaded.bos_id,
    )


@pytest.mark.real
def test_a_byte_that_has_no_token_is_never_lost_in_silence(smollm):
    with pytest.raises(wb.InputError, match=r"cannot spell '\\x04"):
        smollm.vocab.encode("a\x04b")
    with pytest.warns(wb.WorkbenchWarning, match=r"cannot spell '\\x04'"):
        assert smollm.sequence("a\x04b").text == "ab"
