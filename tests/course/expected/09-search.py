CLAIMS = [
    r"greedy: ax, with probability 0.24\nwidth 1: ax, with probability 0.24\n",
    r"width 2: bx, with probability 0.40",
    r"greedy logprob -7\.[1-4], 10 tokens written: ' to immerse yourself in it",
    r"beams  logprob -(6\.\d|7\.0), 40 tokens written: ' to immerse yourself in the language",
    r"target: 00: 11%, 01: 22%, 10: 22%, 11: 44%",
    r" 1 particles: 2[2-7]%\n 2 particles: (2[89]|3\d)%\n16 particles: 4[0-8]%",
    r"a perfect sampler: from (39|40)% to (49|50)%",
    r"ordinary: average score -(1[7-9]|2\d), different starts of four tokens: 1[3-6]\n",
    r"SMC: average score -[0-8], different starts of four tokens: [1-5]\n",
    r"the 16 final particles descend from [1-4] of the first 16",
]

PRODUCT = "p * math.exp(scores[text])"
SCORE = "-math.inf if finished and odd else 0.0"
BEST = "{text: longer[text] for text in ranked[:width]}"

WRONG = {
    "target_shares": [
        (PRODUCT, "p * scores[text]", "the score itself"),
        (PRODUCT, "math.exp(scores[text])", "left out the model's probabilities"),
        (PRODUCT, "p + math.exp(scores[text])", "You add"),
        (PRODUCT, "math.exp(p * scores[text])", "for the score alone"),
        ("product / total", "product", "add up to 1"),
    ],
    "even_ones": [
        ("finished and odd", "odd", r"'1', False\) gave -inf.*can still become even"),
        ("% 2 == 1", "% 2 == 0", "rule out the even counts"),
        ("finished and odd", "not finished or odd", "every unfinished text"),
        ('count("1")', 'count("0")', "count the 0s"),
        ("-math.inf", "-1", "only makes a text rarer"),
        (SCORE, "not odd", "not True or False"),
        (SCORE, "finished and odd and -math.inf", "gave False.*not True or False"),
    ],
    "beam_step": [
        ("so_far * probability", "probability", "last token's probability alone"),
        ("so_far * probability", "so_far + probability", "add the probabilities"),
        (", reverse=True", "", "least likely"),
        ("ranked[:width]", "ranked", "every longer text"),
        (
            "after[text].items()",
            "[max(after[text].items(), key=lambda item: item[1])]",
            r"'a': 0.9, .*best token alone",
        ),
        (BEST, "ranked[:width]", "in a dict"),
    ],
}

ALSO_RIGHT = {
    "target_shares": [(PRODUCT, "math.exp(math.log(p) + scores[text])")],
    "even_ones": [(SCORE, "0 if not finished or not odd else float('-inf')")],
    "beam_step": [(BEST, "{text: p for text, p in longer.items() if text in ranked[:width]}")],
}
