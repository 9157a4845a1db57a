"""The stages that transformers would apply for a `GenerationConfig`, in its order."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from workbench.checks import is_list
from workbench.errors import InputError, WorkbenchError, describe, warn
from workbench.interrupts import guarded
from workbench.sampling.basic import Greedy, MinP, Temperature, TopK, TopP
from workbench.sampling.bias import LogitBias
from workbench.sampling.parameters import Parameters, abridged, check_tokens
from workbench.sampling.repetition import NoRepeatNGram, RepetitionPenalty
from workbench.sampling.stage import Stage, StageContext
from workbench.sampling.truncation import Epsilon, Eta, TopH, Typical
from workbench.sampling.watermark import Watermark

_WHEN_SAMPLING: dict[str, Callable[[Any], Stage]] = {
    "temperature": Temperature,
    "top_h": TopH,
    "top_k": TopK,
    "top_p": TopP,
    "min_p": MinP,
    "typical_p": Typical,
    "epsilon_cutoff": Epsilon,
    "eta_cutoff": Eta,
}
_DEFAULT_TOP_K = 50
_DEFAULT_NEW_TOKENS = 20

_NEUTRAL_VALUES: dict[str, object] = {
    **dict.fromkeys(("temperature", "top_p", "typical_p", "guidance_scale"), 1),
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "length_penalty"), 1),
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("top_k", "min_p", "epsilon_cutoff", "eta_cutoff", "min_length"), 0),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("diversity_penalty", "penalty_alpha"), 0),
    **dict.fromkeys(("early_stopping", "token_healing", "remove_invalid_values", "use_mtp"), False),
}
"""The value at which a setting does nothing, as None does for all."""

_IGNORED_PREFIXES = (
    *("_", "transformers_version", "output_", "return_dict_in_generate", "renormalize_logits"),
    *("bos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("use_cache", "cache_", "max_cache_len", "low_memory", "prefill_chunk_size"),
    *("compile_config", "disable_compile", "continuous_batching_config"),
    *("is_assistant", "num_assistant_tokens", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind"),
)
"""The name prefixes of the settings that say how to compute or report, and change no draw."""

_ALTERNATIVES = {
    **dict.fromkeys(("max_new_tokens", "max_length"), "use max_tokens="),
    "stop_strings": "use stop= with keep_stop=True",
    "num_return_sequences": "use n=",
    "token_healing": "use heal=True",
    **dict.fromkeys(
        ("num_beams", "num_beam_groups", "diversity_penalty", "length_penalty", "early_stopping"),
        "beam search is a controller",
    ),
    "guidance_scale": "guidance is a controller",
    "prompt_lookup_num_tokens": "use speculate=True",
    **dict.fromkeys(("constraints", "force_words_ids"), "use constraint="),
}


def stages_from_config(config: Any, *, ignore: Iterable[str] = ()) -> list[Stage]:
    """The sampler for a transformers `GenerationConfig`, or for a dict of its settings.

    transformers' defaults apply: without `do_sample` it is greedy, and with it `top_k` is 50.
    A setting that changes the result but is no stage, such as `num_beams` or `max_new_tokens`,
    raises an InputError, unless `ignore` names it. `eos_token_id` serves the stages that need it;
    which tokens end a text is up to the model's vocabulary.
    """
    if not isinstance(config, Mapping) and not hasattr(config, "do_sample"):
        raise InputError(f"expected a GenerationConfig or a dict, not {config!r:.80}")
    given = dict(config if isinstance(config, Mapping) else vars(config))
    if given.get("do_sample") and given.get("top_k") is None:
        given["top_k"] = _DEFAULT_TOP_K
    settings = {
        name: value
        for name, value in given.items()
        if not name.startswith(_IGNORED_PREFIXES)
        and value is not None
        and value != _NEUTRAL_VALUES.get(name)
    }
    try:
        stages = list(_take_stages(settings))
    except WorkbenchError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"a setting has the wrong form: {describe(error)}") from error
    names = list(ignore) if is_list(ignore) else [ignore]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"ignore must be a list of settings' names, not {ignore!r:.80}")
    ignored = set(names)
    if left := [name for name in settings if name not in ignored | _WHEN_SAMPLING.keys()]:
        reasons = [
            f"{name}={settings[name]!r:.40}"
            + (f" ({_ALTERNATIVES[name]})" if name in _ALTERNATIVES else "")
            for name in left
        ]
        raise InputError(
            f"these settings are not stages: {'; '.join(reasons)}. "
            f"To build the stages without them, add ignore={left}"
        )
    unused = [name for name in settings if name not in ignored]
    if unused := [name for name in unused if (name, settings[name]) != ("top_k", _DEFAULT_TOP_K)]:
        message = f"without do_sample=True, decoding is greedy and leaves out {', '.join(unused)}"
        warn(message)
    return stages


def _take_stages(settings: dict[str, Any]) -> Iterator[Stage]:
    """Yield the stages in transformers' order, popping each setting that is used.

    What remains in `settings` can then be reported.
    """
    eos = _ids("eos_token_id", settings.pop("eos_token_id", ()))

    def config_stages(*names: str) -> list[Stage]:
        return [ConfigStage(name, settings.pop(name), eos) for name in names if name in settings]

    if biases := settings.pop("sequence_bias", None):
        pairs = biases.items() if isinstance(biases, Mapping) else biases
        yield LogitBias({tuple(ids): amount for ids, amount in pairs})
    yield from config_stages("encoder_repetition_penalty")
    if "repetition_penalty" in settings:
        yield RepetitionPenalty(settings.pop("repetition_penalty"))
    if "no_repeat_ngram_size" in settings:
        yield NoRepeatNGram(settings.pop("no_repeat_ngram_size"))
    yield from config_stages("encoder_no_repeat_ngram_size")
    if words := settings.pop("bad_words_ids", None):
        # transformers does not let a bad word be EOS alone.
        banned = [tuple(ids) for ids in words if not (len(ids) == 1 and ids[0] in eos)]
        yield LogitBias(dict.fromkeys(banned, -math.inf))
    if "min_new_tokens" in settings:  # it takes precedence
        settings.pop("min_length", None)
    yield from config_stages("min_length", "min_new_tokens")
    forces_bos = "forced_bos_token_id" in settings
    yield from config_stages("forced_bos_token_id")
    if "forced_eos_token_id" in settings:
        forced = _ids("forced_eos_token_id", settings.pop("forced_eos_token_id"))
        if "max_length" in settings and "max_new_tokens" not in settings:
            yield ConfigStage("eos_at_length", settings["max_length"], forced)
        else:
            count = settings.get("max_new_tokens", _DEFAULT_NEW_TOKENS)
            yield ConfigStage("eos_at_new_tokens", count, forced)
    yield from config_stages("remove_invalid_values", "exponential_decay_length_penalty")
    if tokens := settings.pop("suppress_tokens", None):
        yield LogitBias(dict.fromkeys(tokens, -math.inf))
    if tokens := settings.pop("begin_suppress_tokens", None):
        yield ConfigStage("suppress_after_bos" if forces_bos else "begin_suppress_tokens", tokens)
    if sampling := settings.pop("do_sample", False):
        for name, stage in _WHEN_SAMPLING.items():
            if name in settings:
                yield stage(settings.pop(name))
    if "watermarking_config" in settings:
        yield _watermark(settings.pop("watermarking_config"))
    if not sampling:
        yield Greedy()


def _ids(name: str, value: Any) -> tuple[int, ...]:
    return check_tokens(name, value if isinstance(value, Iterable) else [value])


def _watermark(config: Any) -> Stage:
    given = dict(config if isinstance(config, Mapping) else config.to_dict())
    if "keys" in given:
        raise InputError(
            "a SynthID watermark keeps state, which cannot follow forks or backtracking: "
            "build its processor, and use wb.ProcessorStage(processor, allow_state=True)"
        )
    if (given.get("seeding_scheme", "lefthash"), given.get("context_width", 1)) != ("lefthash", 1):
        return ConfigStage("watermarking_config", sorted(given.items()))
    names = {"bias": "bias", "greenlist_ratio": "fraction", "hashing_key": "key"}
    given = {k: v for k, v in given.items() if k not in ("seeding_scheme", "context_width")}
    return Watermark(**{names.get(name, name): value for name, value in given.items()})


@dataclass(frozen=True, repr=False)
class ConfigStage(Parameters):
    """A setting that has no stage of ours, applied by transformers' own processor.

    Most of those are built for one prompt, so this builds its processor at the draw. The prompt
    is what transformers calls the encoder's input.
    """

    __fingerprint_tag__ = "ConfigStage"

    setting: str
    value: Any
    eos: tuple[int, ...] = ()
    """If empty, the vocabulary's EOS ids."""

    def __post_init__(self) -> None:
        self._set("value", _frozen(self.value))
        self._set("eos", check_tokens("eos", self.eos))
        try:
            self._processor([0], list(self.eos or [0]), size=2)
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(f"{self!r} cannot be used: {describe(error)}") from error

    def __call__(self, logits: torch.Tensor, context: StageContext) -> torch.Tensor:
        history = context.history
        prompt = history[: len(history) - len(context.generated)]
        eos = list(self.eos or (sorted(context.vocab.eos_ids) if context.vocab else ()))
        processor = self._processor(prompt, eos, len(logits))
        scores: torch.Tensor = processor(torch.tensor([history], dtype=torch.long), logits[None])
        return scores[0]

    @guarded
    def _processor(self, prompt: list[int], eos: list[int], size: int) -> Any:
        import transformers as hf

        value, start = self.value, len(prompt)
        ids: Any = torch.tensor([prompt], dtype=torch.long)
        ends = torch.tensor(eos, dtype=torch.long)
        builders: dict[str, Callable[[], Any]] = {
            "encoder_repetition_penalty": lambda: hf.EncoderRepetitionPenaltyLogitsProcessor(
                float(value), ids
            ),
            "encoder_no_repeat_ngram_size": lambda: hf.EncoderNoRepeatNGramLogitsProcessor(
                value, ids
            ),
            "min_length": lambda: hf.MinLengthLogitsProcessor(value, ends),
            "min_new_tokens": lambda: hf.MinNewTokensLengthLogitsProcessor(start, value, ends),
            "forced_bos_token_id": lambda: hf.ForcedBOSTokenLogitsProcessor(value),
            "eos_at_length": lambda: hf.ForcedEOSTokenLogitsProcessor(value, ends),
            "eos_at_new_tokens": lambda: hf.ForcedEOSTokenLogitsProcessor(start + value, ends),
            "remove_invalid_values": hf.InfNanRemoveLogitsProcessor,
            "exponential_decay_length_penalty": lambda: hf.ExponentialDecayLengthPenalty(
                value, ends, start
            ),
            "begin_suppress_tokens": lambda: hf.SuppressTokensAtBeginLogitsProcessor(value, start),
            # A BOS is forced only after a prompt of one token, and the text begins after it.
            "suppress_after_bos": lambda: hf.SuppressTokensAtBeginLogitsProcessor(
                value, start if start > 1 else start + 1
            ),
            "watermarking_config": lambda: _watermark_processor(value, size),
        }
        return builders[self.setting]()

    def __repr__(self) -> str:
        return abridged(f"{self.setting}({self.value!r})")


@functools.lru_cache(maxsize=4)
@guarded
def _watermark_processor(options: tuple[tuple[str, Any], ...], size: int) -> Any:
    """transformers' watermark processor, cached since it starts by shuffling a million numbers."""
    from transformers import WatermarkLogitsProcessor

    return WatermarkLogitsProcessor(size, "cpu", **dict(options))


def _frozen(value: Any) -> Any:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_frozen, plain)) if isinstance(plain, list | tuple) else plain
