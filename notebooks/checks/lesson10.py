"""The checks of lesson 10, on n-grams, paired gaps and held-out scores."""

from collections.abc import Sequence
from statistics import fmean

from exercises import checking

from checks.comparing import Function, compare

Scores = dict[str, list[float]]


@checking()
def distinct_share(answer: Function) -> None:
    def grams(items: Sequence[str], n: int) -> list[tuple[str, ...]]:
        return [tuple(items[i : i + n]) for i in range(len(items) - n + 1)]

    def share(found: Sequence[object]) -> float:
        return len(set(found)) / len(found)

    def once(text: str, n: int) -> float:
        found = grams(text.split(), n)
        return fmean(found.count(gram) == 1 for gram in found)

    compare(
        answer,
        lambda text, n: share(grams(text.split(), n)),
        [
            ("I am sorry I am sorry", 2),
            ("I am sorry I am sorry", 3),
            ("no no no no no", 2),
            ("the cat saw the cat and the dog", 1),
            ("the cat saw the cat and the dog", 2),
            ("to be or not to be or not to go", 4),
            ("a long way along a long road", 2),
            ("no table not able", 2),
            ("go on\ngo on", 2),
        ],
        {
            "You miss the last n-gram. There are `len(words) - n + 1` of them.": (
                lambda text, n: share(grams(text.split(), n)[:-1])
            ),
            "Your last n-grams are too short. There are only `len(words) - n + 1` whole ones.": (
                lambda text, n: share(
                    [tuple(text.split()[i : i + n]) for i in range(len(text.split()))]
                )
            ),
            "N-grams overlap: one starts at every word, not at every n-th.": (
                lambda text, n: share(grams(text.split(), n)[::n])
            ),
            "That is the share of repeats. Return the share of different n-grams.": (
                lambda text, n: 1 - share(grams(text.split(), n))
            ),
            "You divide by the number of words. Divide by the number of n-grams.": (
                lambda text, n: len(set(grams(text.split(), n))) / len(text.split())
            ),
            "These n-grams are of letters. Split the text into words first.": (
                lambda text, n: share(grams(text, n))
            ),
            "You count single words, whatever `n` is.": lambda text, n: share(text.split()),
            "An n-gram that is repeated still counts, once.": once,
            "A line break also parts two words. Use `split()` with no argument.": (
                lambda text, n: share(grams(text.split(" "), n))
            ),
            "Words that are joined with no space run together. Keep each n-gram as a tuple.": (
                lambda text, n: share(["".join(gram) for gram in grams(text.split(), n)])
            ),
        },
    )


@checking()
def paired_gaps(answer: Function) -> None:
    def gaps(rival: Scores, baseline: Scores, by: Function = fmean) -> dict[str, float]:
        return {prompt: by(rival[prompt]) - by(baseline[prompt]) for prompt in rival}

    def by_position(rival: Scores, baseline: Scores) -> dict[str, float]:
        return gaps(rival, dict(zip(rival, baseline.values(), strict=True)))

    compare(
        answer,
        gaps,
        [
            ({"Hi": [0.9, 0.7], "So": [0.2, 0.4]}, {"Hi": [0.5, 0.7], "So": [0.4, 0.4]}),
            ({"Hi": [0.9, 0.7], "So": [0.2, 0.4]}, {"So": [0.1, 0.3], "Hi": [0.9, 1.0]}),
            ({"Hi": [0.1, 0.2, 0.9]}, {"Hi": [0.3, 0.3, 0.0]}),
        ],
        {
            "The sign is the wrong way round. Subtract the baseline from the rival.": (
                lambda rival, baseline: gaps(baseline, rival)
            ),
            "Keep the sign: a gap is negative where the rival is worse.": (
                lambda rival, baseline: {
                    prompt: abs(gap) for prompt, gap in gaps(rival, baseline).items()
                }
            ),
            "You add up the seeds' scores. Take their mean.": lambda rival, baseline: gaps(
                rival, baseline, by=sum
            ),
            "You use only the first seed. Take the mean of all.": (
                lambda rival, baseline: gaps(rival, baseline, by=lambda row: row[0])
            ),
            "There need not be two seeds. Divide by their number.": (
                lambda rival, baseline: gaps(rival, baseline, by=lambda row: sum(row) / 2)
            ),
            "You pair the prompts by their position. Look each one up in both dicts.": by_position,
            "Those are the gaps, in a list. Return a dict from prompt to gap.": (
                lambda rival, baseline: list(gaps(rival, baseline).values())
            ),
            "That is the mean of all the gaps. Return a dict with one for each prompt.": (
                lambda rival, baseline: fmean(gaps(rival, baseline).values())
            ),
        },
    )


@checking()
def held_out_score(answer: Function) -> None:
    def first(row: list[float]) -> float:
        return fmean(row[: len(row) // 2])

    def second(row: list[float]) -> float:
        return fmean(row[len(row) // 2 :])

    def tuned(pick: Function, score: Function) -> Function:
        return lambda scores: score(max(scores.values(), key=pick))

    compare(
        answer,
        tuned(first, second),
        [
            ({"a": [0.5, 0.7, 0.9, 0.7], "b": [0.9, 0.7, 0.2, 0.4]},),
            ({"a": [0.6, 0.5], "b": [0.1, 0.9], "c": [0.5, 0.7]},),
            ({"a": [0.9, 0.1, 0.3, 0.3], "b": [0.6, 0.8, 0.5, 0.7], "c": [0.2, 0.2, 1.0, 0.9]},),
            ({"a": [0.6, 0.6, 0.0, 0.1, 0.2, 0.3], "b": [0.5, 0.5, 0.9, 0.2, 0.3, 0.7]},),
        ],
        {
            "You pick by all the prompts, so none is held out. Pick by the first half.": (
                tuned(fmean, second)
            ),
            "You pick and score on all the prompts, which rewards luck. Give each job a half.": (
                tuned(fmean, fmean)
            ),
            "You pick by the second half, which has to be held out. Pick by the first.": (
                tuned(second, second)
            ),
            "That is the score on the prompts that picked it. Score it on the second half.": (
                tuned(first, first)
            ),
            "Your score includes the prompts that did the picking. Use only the second half.": (
                tuned(first, fmean)
            ),
            "You swapped the halves. The first one picks, and the second one scores.": (
                tuned(second, first)
            ),
            "You pick the worst setting. Higher is better.": tuned(lambda row: -first(row), second),
            "That is the right setting. Return its mean on the second half.": (
                lambda scores: max(scores, key=lambda name: first(scores[name]))
            ),
        },
    )
