CLAIMS = [
    r"0\.50  0\.30  0\.15  0\.05 after \[\]",
    r"0\.68  0\.25  0\.06  0\.01 after \[Temperature\(t=0.5",
    r"0\.38  0\.29  0\.21  0\.12 after \[Temperature\(t=2",
    r"1\.00  0\.00  0\.00  0\.00 after \[TopK",
    r"0\.6\d  0\.3\d  0\.00  0\.00 after \[TopP",
    r"0\.53  0\.32  0\.16  0\.00 after \[MinP\(p=0.2\)\]",
    r"0\.69  0\.25  0\.06  0\.00 after \[MinP\(p=0.2\), Temp",
    r"0\.00  0\.00 after \[Temperature\(t=0.5\), MinP",
    r"\n\[Temperature\(t=3[^\]]*\]: average logprob -(\d\d|[7-9])\.",
    r"\[MinP.*average logprob -[01]\.",
    r"In B: MinP\(p=0.2\) removed",
    r"' Paris'\n' (?!Paris)\w+'",
]

WRONG = {
    "min_p": [
        ("p * max(probabilities)", "p", "not `p` itself"),
        ("max(probabilities)", "probabilities[0]", "first token"),
        ("one >= bar", "one > bar", r"0\.25\) gave.*exactly at the bar"),
        ("one / sum(kept)", "one", "add up to 1"),
        (
            "if one >= bar else 0 for one in probabilities",
            "for one in probabilities if one >= bar",
            "stay in the list",
        ),
    ],
    "top_p": [
        (
            "sum(chosen) < p:",
            "sum(x for x in probabilities if x >= probabilities[token]) < p:",
            "kept too",
        ),
        (
            "sum(chosen) < p:",
            "sum(x for x in probabilities if x >= probabilities[token]) <= p:",
            "stop before",
        ),
        ("sum(chosen) < p", "sum(chosen) <= p", "exactly `p`"),
        ("-probabilities[i]", "i", "order of their ids"),
        ("-probabilities[i]", "probabilities[i]", "least likely"),
        ("for one in chosen", "for one in sorted(chosen)[::-1]", "is sorted"),
        ("one / sum(chosen)", "one", "add up to 1"),
    ],
    "no_pair_twice": [
        ("-math.inf", "0", r"history \[0, 1, 2, 0\].*logit of 0"),
        ("    return logits", "", "has to `return`"),
        ("first == history[-1]", "True", "second token of every pair"),
        ("-math.inf", "-math.inf; break", r"\[0, 1, 0, 2, 0\].*several earlier places"),
        ("for first, second in", "for second, first in", "came before"),
    ],
}

ALSO_RIGHT = {
    "min_p": [("one >= bar", "one / max(probabilities) >= p")],
    "top_p": [
        ("if sum(chosen) < p:", "if sum(x for x in probabilities if x > probabilities[token]) < p:")
    ],
    "no_pair_twice": [
        ("logits[second] = -math.inf", "logits = logits.clone(); logits[second] -= math.inf")
    ],
}
