CLAIMS = [
    r"(?s)(The ferry was [^\n]{30,})\n+\1",
    r"\n10 prompts\n",
    r"180 cells of 9 strategies x 10 prompts x 2 seeds",
    # The summary is shown as HTML, so its numbers are read from its LaTeX.
    r"greedy & 20 & 0 & 10 & 0\.[0-2]\d* \[.*?\] & 100\.0",
    r"beam & 20 & 0 & 10 & 0\.[0-2]\d* \[.*?\] & 100\.0",
    r"top-k & 20 & 0 & 10 & 0\.(8[5-9]|9)",
    r"top-p \(p=0\.95\) & 20 & 0 & 10 & 0\.(8[5-9]|9)",
    r"top-p \(p=0\.5\): \[([\d.]+, ){9}[\d.]+\]\n  interval: 0\.[0-6]\d to (0\.[89]|1\.)",
    r"top-p \(p=0\.95\): \[((0\.[89]|1\.)\d*(, )?){10}\]\n  interval: 0\.9\d to (0\.9|1\.0)",
    r"likeliest: beam\nmost diverse: (top|min)-",
    r"top-p \(p=0\.5\): 0\.[4-8]\d\ntop-p \(p=0\.95\): (0\.9|1\.0)",
    r"min-p \(p=0\.3\): 0\.[3-7]\d\nmin-p \(p=0\.02\): 0\.9",
    r"greedy +True\nbeam +True\ntop-k +False\n(.* (True|False)\n){5}",
    r"picked it: 0\.8\d\non new prompts: 0\.5\d",
    r"held-out prompts: 5\nmin-p differs from top-p: False",
    r"\nmin-p & .* & 3 \\\\",
    r"least diverse: .*(.{15,})\1\1",
    r"<Explorer of 180 cells>",
    r"self\\_bleu & sentences",
]

WRONG = {
    "distinct_share": [
        (" - n + 1)", " - n)", r"sorry', 2\) gave 0\.75.*miss the last"),
        (" - n + 1)", ")", "too short"),
        ("range(len(words) - n + 1)", "range(0, len(words) - n + 1, n)", "overlap"),
        ("return len(set", "return 1 - len(set", "share of repeats"),
        ("/ len(grams)", "/ len(words)", "number of words"),
        ("text.split()", "text", "of letters"),
        ("text.split()", 'text.split(" ")', "line break"),
        ("tuple(words[", '"".join(words[', "run together"),
        ("len(set(grams))", "sum(grams.count(gram) == 1 for gram in grams)", "still counts"),
    ],
    "paired_gaps": [
        ("mean(rival[prompt]) - mean(", "-mean(rival[prompt]) + mean(", "wrong way round"),
        (
            "mean(rival[prompt]) - mean(baseline[prompt])",
            "abs(mean(rival[prompt]) - mean(baseline[prompt]))",
            "Keep the sign",
        ),
        ("mean(rival[prompt]) - mean(", "sum(rival[prompt]) - sum(", "Take their mean"),
        (
            "mean(rival[prompt]) - mean(baseline[prompt])",
            "rival[prompt][0] - baseline[prompt][0]",
            "first seed",
        ),
        (
            "baseline[prompt]) for prompt in rival",
            "baseline[other]) for prompt, other in zip(rival, baseline)",
            "by their position",
        ),
    ],
    "held_out_score": [
        ("row[:half]", "row", "pick by all"),
        ("row[:half]", "row[half:]", "pick by the second half"),
        ("best[half:]", "best[:half]", r"gave 0\.8\. It should give 0\.3.*that picked it"),
        ("best[half:]", "best", "includes the prompts"),
        ("best = max(", "best = min(", "worst setting"),
    ],
}

ALSO_RIGHT = {
    "distinct_share": [
        ("tuple(words[", '" ".join(words['),
        (
            "[tuple(words[i : i + n]) for i in range(len(words) - n + 1)]",
            "list(zip(*(words[i:] for i in range(n))))",
        ),
    ],
    "paired_gaps": [
        ("for prompt in rival", "for prompt in sorted(baseline)"),
        (
            "mean(rival[prompt]) - mean(baseline[prompt])",
            "mean(a - b for a, b in zip(rival[prompt], baseline[prompt]))",
        ),
    ],
    "held_out_score": [("mean(row[:half])", "sum(row[:half])"), ("best[half:]", "best[-half:]")],
}
