CLAIMS = [
    r"(?s)a\.py\n.*== 6:.*b\.py\n.*> 6:.*c\.py\n.*while .*d\.py\n.*notes/answer\.txt",
    r"native: +The secret is 42\.",
    r"sandboxed: d\.py: .*FileNotFoundError",
    r"step_seconds=5, run_seconds=120\.0, memory_mib=256, printed_characters=100000",
    r"a\.py  3 points",
    r"b\.py  0 points  wrote 7 tokens",
    r"c\.py  0 points .*step_seconds",
    r"d\.py  0 points .*FileNotFoundError",
    r"the same as native: True",
    r"<Inspector",
    r"a\.py \{'00': (2[7-9]|3[0-2])\d, '10': \d+, '11': \d+\}",
    r"b\.py \{'00': (1[7-9]|2[0-2])\d, '10': (?!200)(1[7-9]|2[0-2])\d, '11': \d+\}",
    r"expected: \{'00': 0\.333, '10': 0\.333, '11': 0\.333\}",
    r"a\.py fails: .*do not fit \(p = \d\.\de-09\)",
    r"b\.py passes \(p = 0\.[1-9]",
]

WRONG = {
    "follows_rules": [
        (".lower()", "", r"'Ants'.*gave True.*capital A"),
        ('"".join(tokens).lower()', "tokens", "whole token"),
        ("== 3", ">= 3", "too many"),
        ("== 3", "<= 3", "too few"),
        ("3 and", "3 or", "Both rules"),
        ("len(tokens)", 'len("".join(tokens).split())', "count words"),
    ],
    "grade_all": [
        ("points[name] = 0", "raise", r"endless\.py.*raised LimitError.*stops all"),
        ("wb.WorkbenchError", "wb.LimitError", r"raises\.py.*only one way"),
        ("wb.WorkbenchError", "wb.ControllerError", r"empty\.py.*before it runs"),
        ("wb.WorkbenchError", "Exception", "own bug"),
        ("points[name] = 0", "pass", "left out"),
        ("points[name] = 0", "break", "ends your loop"),
        ("points[name] = 0", "return points | {name: 0}", "ends your loop"),
    ],
    "largest_gap": [
        ("max(abs(", "max((", "too seldom"),
        ("set(texts) | set(expected)", "texts", "never came"),
        ("set(texts) | set(expected)", "expected", "should never come"),
        ("expected.get(text, 0)", "expected[text]", "KeyError.*probability 0"),
        ("max(abs(", "sum(abs(", "add the gaps"),
        ("max(abs(", "0.5 * sum(abs(", "total variation"),
        (" / len(texts)", "", "a count with a probability"),
    ],
}

ALSO_RIGHT = {
    "follows_rules": [
        ('"a" not in "".join(tokens).lower()', 'not any("A" in token.upper() for token in tokens)')
    ],
    "grade_all": [
        ("points = {}", "points = dict.fromkeys(sorted(names), 0)"),
        ("wb.WorkbenchError", "(wb.LimitError, wb.WorkbenchError)"),
    ],
    "largest_gap": [
        ("texts.count(text)", "Counter(texts)[text]"),
        ("set(texts) | set(expected)", "[*texts, *expected]"),
    ],
}
