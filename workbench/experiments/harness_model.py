"""`HarnessModel`: lm-eval's model interface on an engine. Importing this imports lm-eval.

Tokens, truncation and texts follow lm-eval's transformers back end at a batch size of 1.
"""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import postprocess_generated_text, resolve_max_length
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tqdm import tqdm

from workbench.checks import check_flag, check_integer
from workbench.engine.request import Request
from workbench.errors import ContextError, InputError, describe, warn
from workbench.experiments.harness_decoding import Decoding, decoding_of, model_defaults
from workbench.fingerprint import fingerprint
from workbench.generation.branch import Branch
from workbench.generation.calls import ModelCall
from workbench.lm import LM
from workbench.model.architecture import stated_context
from workbench.programs.controller import Controller
from workbench.programs.script import Script
from workbench.runtime.batching import run_all
from workbench.runtime.driver import Driver
from workbench.runtime.job import Job
from workbench.sampling.noise import address
from workbench.text.chat_options import ChatOptions
from workbench.trace.records import Output

Likelihood = tuple[float, bool]
"""A continuation's logprob, and whether greedy decoding would write it."""
Pair = tuple[list[int], list[int]]
"""The tokens of a context, and of its continuation."""

_CHUNK_CHARACTERS = 1 << 20
"""About how much text is held as tokens at one time."""
_CACHE_KEY = "workbench model"
_ALSO_FOR_LIKELIHOODS = {"steering", "template_options", "seed", "limits", "priority"}
_REFUSED = {
    "n": "a task asks for several samples by its repeats",
    "trace": "lm-eval keeps only the texts; to see a trace, give a logged prompt to lm.generate",
    "date": "give the template's own variable for it in template_options",
    **dict.fromkeys(("tools", "tool_choice"), "lm-eval's tasks take only text"),
    "batch_size": "the engine makes its own batches",
}


class HarnessModel(TemplateLM):  # type: ignore[misc]
    """An LM, with a program and options, as a model of lm-eval's."""

    def __init__(
        self,
        lm: LM,
        program: Controller | Script | None,
        options: Mapping[str, Any],
        max_length: int | None,
        add_bos_token: bool | None,
    ) -> None:
        super().__init__()
        for name in options.keys() & _REFUSED.keys():
            raise InputError(f"lm_eval_model takes no {name}=: {_REFUSED[name]}")
        if lm.vocab.tokenizer is None:
            raise InputError("lm_eval_model needs a model with a tokenizer, which a toy is not")
        self.lm, self.tokenizer = lm, lm.vocab.tokenizer.source
        self._template, self._bos = lm.vocab.tokenizer.chat_template, self.tokenizer.bos_token
        self._options = {name: value for name, value in options.items() if value is not None}
        self._draws = program is not None or "sampler" in self._options
        """Whether it may draw at random even where a task decodes greedily."""
        job = Job.of(program, {**self._options, "trace": False})
        lm.engine.fit_steering(job.settings.steering)
        self._variables = job.settings.chat.for_template(lm.vocab, job.settings.think).variables
        # lm-eval applies the chat template first, so a job's prompt is never messages.
        self._job = replace(job, settings=replace(job.settings, chat=ChatOptions()))
        self._add_bos = add_bos_token
        if check_flag("add_bos_token", add_bos_token, or_none=True) and not self._bos:
            raise InputError("add_bos_token is True, but the tokenizer has no BOS token")
        self._drops_space = self.tokenizer.decode(lm.vocab.encode(" a")) == "a"

        self.max_length = context = lm.engine.context_length
        if max_length is not None:
            self.max_length = check_integer("max_length", max_length, minimum=1)
            if self.max_length > context:
                raise ContextError(f"max_length is {max_length}, but the context holds {context}")
        elif context == stated_context(None):  # the model's configuration states none
            self.max_length = min(context, resolve_max_length(None, self.tokenizer))

    def __repr__(self) -> str:
        return f"<lm-eval model of {self.lm.engine.name}: {self._job.program_name or 'generate'}>"

    def get_model_info(self) -> dict[str, Any]:
        """What lm-eval adds to `results["config"]`, as plain data."""
        engine = self.lm.engine
        return {
            "model": engine.name,
            "model_dtype": engine.runner.dtype_name,
            **{f"model_{name}": value for name, value in engine.origin.items()},
            "program": None if self._job.program is None else repr(self._job.program),
            "options": {name: repr(value) for name, value in self._options.items()},
        }

    def set_cache_hook(self, cache_hook: Any) -> None:
        """Tie a cache file to this model and strategy. lm-eval's keys have the request alone."""
        if (stored := cache_hook.dbdict) is not None:
            encoding = self.max_length, self._add_bos, model_defaults(self.lm.engine)
            strategy = self._job.program, self._job.settings, self._seed() if self._draws else None
            own = fingerprint((self.lm, encoding, strategy, sorted(self._options)))
            if stored.setdefault(_CACHE_KEY, own) != own:
                raise InputError(
                    "the use_cache file holds the answers of another model, program, options or "
                    "seed; give each its own file"
                )
        super().set_cache_hook(cache_hook)

    # Tokens and templates

    @property
    def eot_token_id(self) -> int | None:
        return self.tokenizer.eos_token_id  # type: ignore[no-any-return]

    @property
    def prefix_token_id(self) -> int:
        """The context of a text that has none."""
        for token in (self.tokenizer.bos_token_id, self.eot_token_id):
            if token is not None:
                return int(token)
        raise InputError("the tokenizer has neither BOS nor EOS for a text to start from")

    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        """A text's tokens. One that spells BOS first, as a chat template may, gets no second."""
        special = add_special_tokens
        if special is None:
            special = self._add_bos is not False and not string.startswith(self._bos or ())
        tokens = self.tokenizer(string, add_special_tokens=special, verbose=False)["input_ids"]
        first = [self.tokenizer.bos_token_id] if special and self._add_bos else []
        return list(tokens if tokens[:1] == first else first + tokens)

    @property
    def tokenizer_name(self) -> str:
        """The key under which lm-eval caches the prompts that `apply_chat_template` wrote."""
        return fingerprint((self.lm.vocab, self._template, self._variables))

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        if not self._template:
            raise InputError("this model has no chat template: leave out apply_chat_template")
        given = json.loads(self._variables) | {
            "chat_template": self._template if isinstance(self._template, str) else None,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": not add_generation_prompt,
        }
        try:
            return str(self.tokenizer.apply_chat_template(chat_history, tokenize=False, **given))
        except Exception as error:
            raise InputError(
                f"the chat template refused the task's messages. {describe(error)}"
            ) from error

    # Likelihoods

    def loglikelihood(
        self, requests: Sequence[Any], disable_tqdm: bool = False
    ) -> list[Likelihood]:
        if any(not request.args[1] and not request.args[0] for request in requests):
            raise InputError("a request has an empty context and an empty continuation")
        results: dict[int, Likelihood] = {}
        for chunk in self._chunks(requests, disable_tqdm):
            own = super().loglikelihood([requests[index] for index in chunk], disable_tqdm=True)
            results.update(zip(chunk, own, strict=True))
        return [results[index] for index in range(len(requests))]

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[tuple[str, str], list[int], list[int]]], **_: object
    ) -> list[Likelihood]:
        for (before, text), context, continuation in requests:
            if not context or not 0 < len(continuation) <= self.max_length:
                raise InputError(
                    f"cannot score {text!r:.80} after {before[-40:]!r}: it has {len(continuation)} "
                    f"tokens of its own, where 1 to {self.max_length} fit, after {len(context)}"
                )
        results = self._score([(context, continuation) for _, context, continuation in requests])
        for request, result in zip(requests, results, strict=True):
            self.cache_hook.add_partial("loglikelihood", request[0], result)
        return results

    def loglikelihood_rolling(
        self, requests: Sequence[Any], disable_tqdm: bool = False
    ) -> list[float]:
        totals = [0.0] * len(requests)
        for chunk in self._chunks(requests, disable_tqdm):
            windows = [(i, pair) for i in chunk for pair in self._windows(*requests[i].args)]
            results = self._score([pair for _, pair in windows])
            for (index, _), (logprob, _) in zip(windows, results, strict=True):
                totals[index] += logprob
            for i in chunk:
                self.cache_hook.add_partial("loglikelihood_rolling", requests[i].args, totals[i])
        return totals

    def _windows(self, text: str) -> Iterator[Pair]:
        tokens = self.tok_encode(text)
        windows = get_rolling_token_windows(tokens, self.prefix_token_id, self.max_length, 1)
        return map(make_disjoint_window, windows)

    def _chunks(self, requests: Sequence[Any], quiet: bool) -> Iterator[list[int]]:
        """The indexes of likelihood requests, sorted so that shared prefixes come together."""
        unused = [f"{name}=" for name in self._options if name not in _ALSO_FOR_LIKELIHOODS]
        if unused := [*filter(None, [self._job.program_name]), *unused]:
            tasks = ", ".join(sorted({str(request.task_name) for request in requests}))
            warn(
                f"{tasks} scores given texts and draws nothing, so its numbers are the model's "
                f"own, without {', '.join(unused)}"
            )
        order = sorted(range(len(requests)), key=lambda index: requests[index].args)
        with self._progress(len(order), "Scoring", quiet) as bar:
            start = size = 0
            for end, index in enumerate(order, start=1):
                size += sum(map(len, requests[index].args))
                if size >= _CHUNK_CHARACTERS or end == len(order):
                    yield order[start:end]
                    bar.update(end - start)
                    start, size = end, 0

    def _score(self, pairs: Sequence[Pair]) -> list[Likelihood]:
        """One run for each context, which scores all its continuations."""
        engine, groups = self.lm.engine, dict[tuple[int, ...], list[int]]()
        for index, (context, continuation) in enumerate(pairs):
            room = self.max_length + 1 - len(continuation)  # the last token is never an input
            groups.setdefault(tuple(context[-room:]), []).append(index)
        engine.refresh()
        job = Job.of(None, {"steering": self._job.settings.steering, "trace": False})

        def driver(context: Sequence[int], indexes: list[int]) -> Driver:
            options = [pairs[index][1] for index in indexes]
            settings = replace(job.settings, max_tokens=max(map(len, options)))  # reserves its KV
            own = replace(job, settings=settings).on(engine, context)
            return Driver(engine, own, body=partial(_likelihoods, options))

        results: dict[int, Likelihood] = {}
        members = list(groups.values())
        for number, ended in run_all(engine, map(driver, groups, members)):
            results.update(zip(members[number], ended.results[0], strict=True))
            ended.release()
        return [results[index] for index in range(len(pairs))]

    # Generation

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        engine = self.lm.engine
        engine.refresh()
        defaults = {} if "sampler" in self._options else model_defaults(engine)
        # Every task's settings are read first, so that none fails after hours of the others.
        distinct = {repr(request.args[1]): request for request in requests}
        decodings = {k: decoding_of(r.args[1], defaults, r.task_name) for k, r in distinct.items()}
        asked = [decodings[repr(request.args[1])] for request in requests]
        order = sorted(range(len(requests)), key=lambda index: requests[index].args[0])
        seen: Counter[int] = Counter()
        drivers = (Driver(engine, self._job_for(requests[i], asked[i], seen)) for i in order)

        texts, notes = [""] * len(requests), Counter[str]()
        with self._progress(len(order), "Generating", disable_tqdm) as bar:
            for number, driver in run_all(engine, drivers):
                assert driver.run is not None
                index = order[number]
                if driver.run.outputs:
                    texts[index] = self._text_of(driver.run.outputs[0], asked[index].until)
                notes.update(self._notes_on(driver, requests[index], asked[index]))
                self.cache_hook.add_partial("generate_until", requests[index].args, texts[index])
                driver.release()
                bar.update()
        for note, count in notes.items():
            warn(f"in {count} of {len(requests)} generations, {note}")
        return texts

    def _seed(self) -> int:
        """The `seed=` option, or else the seed that `simple_evaluate` gave to torch."""
        return self._job.seed if "seed" in self._options else torch.initial_seed()

    def _job_for(self, request: Any, asked: Decoding, seen: Counter[int]) -> Job:
        """A request's job. `seen` counts jobs by prompt, so that each repeat gets its own seed."""
        engine, given, think = self.lm.engine, self._options, self._job.settings.think
        budget = asked.max_tokens + (0 if isinstance(think, bool | None) else think)
        budget = given.get("max_tokens", budget)
        if budget >= self.max_length:
            raise ContextError(
                f"the task {request.task_name} may write {budget} tokens, which leaves no room for "
                f"a prompt in {self.max_length}; give a lower max_tokens="
            )
        tokens = self.tok_encode(request.args[0])[budget - self.max_length :]
        if asked.max_length is not None and "max_tokens" not in given:
            budget = max(0, min(asked.max_length, self.max_length) - len(tokens))
        engine.check_length(len(tokens) + budget, "a prompt with its output")

        # Where decoding drops the first space, no stop string may match that space.
        late = [text for text in asked.until if self._drops_space and text.startswith(" ")]
        stop = self._job.settings.stop
        strings = (*stop.strings, *(text.encode() for text in asked.until if text not in late))
        predicates = stop.predicates + tuple(partial(_has_after_space, text) for text in late)
        settings = replace(
            self._job.settings,
            max_tokens=budget,
            sampler=self._job.settings.sampler if "sampler" in given else tuple(asked.sampler),
            stop=replace(stop, strings=strings, predicates=predicates),
        )
        repeat = seen[key := address(tokens)]
        seen[key] += 1
        seed = address(self._seed(), repeat) if repeat else self._seed()
        return replace(self._job, settings=settings, seed=seed).on(engine, tokens)

    def _text_of(self, output: Output, until: list[str]) -> str:
        """The text as the tokenizer decodes it, up to the first of the task's stop strings."""
        cut = partial(postprocess_generated_text, stop=until, think_end_token=None)
        if self._job.settings.think:
            return str(cut(output.answer))
        text, spelled = output.text, self.lm.vocab.decode(output.tokens)
        if spelled.startswith(text) and not cut(spelled.removeprefix(text)):
            text = self.tokenizer.decode(output.tokens, skip_special_tokens=True)
        elif self._drops_space:  # healing, or a stop rule of the user's, has cut into the tokens
            text = text.removeprefix(" ")
        return str(cut(text))

    def _notes_on(self, driver: Driver, request: Any, asked: Decoding) -> Iterator[str]:
        """Warnings about a generation, for faults that its text alone would not show."""
        assert driver.run is not None
        if not driver.run.outputs:
            yield "the program pruned every branch, so the answer is empty"
        if asked.do_sample:
            return
        if "sampler" not in self._options and len(driver.branches) > 1:
            first = driver.branches[0].tokens
            if all(branch.tokens == first for branch in driver.branches):
                yield (
                    "all the program's branches were the same, as the task decodes greedily; "
                    "give a sampler=, or sampler=[] for the model's own distribution"
                )
        if self._draws and (request.repeats or 1) > 1 and self.cache_hook.dbdict is not None:
            yield (
                "use_cache keeps one answer for all the repeats, so a second evaluation would "
                'differ; add gen_kwargs={"do_sample": True}, which lm-eval does not cache'
            )

    def _progress(self, total: int, label: str, quiet: bool) -> Any:
        return tqdm(total=total, desc=label, disable=quiet or not self.lm.show_progress)


def _has_after_space(stop: str, text: str) -> bool:
    return stop in text.removeprefix(" ")


async def _likelihoods(options: Sequence[list[int]], branch: Branch) -> list[Likelihood]:
    """Score each option. Unlike in `lm.score`, its last token may lie just past the context."""
    engine, requests = branch.engine, []
    for option in options:
        engine.check_length(len(branch.tokens) + len(option) - 1, "a context with its continuation")
        nodes = [branch.tip]
        for token in engine.vocab.table.check(option):
            nodes.append(engine.tree.child(nodes[-1], token, branch.steering.in_force))
        requests.append(Request(score=nodes[1:]))
    scored = await ModelCall(engine, requests, lambda: [one.scores() for one in requests])
    return [
        (
            math.fsum(score.logprob for score in scores),
            [score.candidates.table["token"][0] for score in scores] == option,
        )
        for option, scores in zip(options, scored, strict=True)
    ]
