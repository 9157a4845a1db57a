CLAIMS = [
    r"\[0, 2, 3\]",
    r"as they are: (\[0.0, 0.665, 0.245, 0.09, 0.0\])\nplus 10: +\1",
    r"' cat': 6[4-9]\d, ' dog': 2\d\d, ' sat': ([89]\d|1[01]\d)\}",
    r"Counter\(\{(\s*'The[a-z ]*': \d+,?){5}\}",
    r"'The cat sat': 3[0-6]\d",
    r"their sum: -1.1\n",
    r"(?s)6 branches.*\n cat\n.*<Inspector",
    r"likeliest are:\n +[1-8]\d.\d%  ' Paris'",
]

WRONG = {
    "text_probability": [
        ("math.exp(sum(logprobs))", "sum(logprobs)", r"\[-1, -2\]\) gave -3.*the text's logprob"),
        ("math.exp(sum(logprobs))", "sum(map(math.exp, logprobs))", "added the probabilities"),
        ("sum(logprobs)", "math.prod(logprobs)", "multiplied the logprobs"),
        ("math.exp(sum(logprobs))", "10 ** sum(logprobs)", "natural logarithm"),
    ],
    "draw": [
        ("total += probability", "total = probability", "running total"),
        ("point < total", "point <= total", r"0\.25\) gave 0.*border"),
        ("return token", "return probability", "Return its id"),
        ("enumerate(probabilities)", "enumerate(probabilities, 1)", "count from 0"),
    ],
    "safe_softmax": [
        ("= max(logits)", "= 0", r"\[1000, 999\]\) raised OverflowError.*Shift the logits"),
        ("= max(logits)", "= min(logits)", "smallest logit"),
        ("= max(logits)", "= logits[0]", "first logit"),
        ("logit - shift", "logit / shift", "Dividing"),
        ("weight / sum(weights)", "weight", "add up to 1"),
    ],
}

ALSO_RIGHT = {
    "text_probability": [("math.exp(sum(logprobs))", "math.prod(math.e**x for x in logprobs)")],
    "draw": [("total += probability", "point -= probability")],
    "safe_softmax": [("= max(logits)", "= max(logits) + 1")],
}
