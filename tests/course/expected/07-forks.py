CLAIMS = [
    r"computed: \[4, 1, 1, 1, 1, 1\] in all 9\nreused: .* in all 30\n",
    r"one sequence: 2 slots\na thousand forks: 2 slots\ntwo more tokens: 4 slots",
    r"22 computed,  0 from the cache\n( 2 computed, 20 from the cache\n){2}26 slots in use",
    r"(?s)<KVView.*<KVView",
    r"one after another: 36 passes\nsubmitted together: 12 passes",
    r"2\d slots are free, and it needs 3\d\n",
    r"urgent +running\nstation +running\nhotel +running\nmarket +swapped",
    r"waited_steps: 8\nswapped_tokens: 17\nrestored_tokens: 17\n",
    r"the same as alone: True",
    r"first, in pieces: \[(.+?, ){5}.+\]\nsecond, whole: ['\"].+",
]

PREFIX = "tuple(tokens[: end + 1])"
ORDER = "key=lambda position: -runs[position][0]"

WRONG = {
    "shared_tokens": [
        ("            return count", "            continue", r"\[5, 8, 7\]\) gave 2.*Stop at the"),
        ("    count = 0", "    return len(set(a) & set(b))", "tokens that are in both"),
        ("+= 1\n    return count", "+= 1", "shorter sequence.*return nothing"),
        ("+= 1\n    return count", "+= 1\n    return 0", "shorter sequence.*return 0"),
        ("zip(a, b, strict=False)", "((a[i], b[i]) for i in range(len(a)))", "past the end"),
    ],
    "slots_needed": [
        (PREFIX, "tokens[end]", r"\[\[5, 6, 5\]\]\) gave 2.*different ids"),
        (PREFIX, "(end, tokens[end])", r"\[\[5, 7\], \[6, 7\]\]\) gave 3.*same position"),
        (PREFIX, "(tuple(tokens), end)", "only between equal sequences"),
        (PREFIX, "tuple(tokens[:end])", "one token short"),
        ("range(len(tokens))", "range(-1, len(tokens))", "empty prefix"),
    ],
    "who_runs": [
        (ORDER, "key=None", "arrival alone"),
        (ORDER, "key=lambda position: runs[position][0]", "lowest priority"),
        (ORDER, "key=lambda at: (runs[at][0], at), reverse=True", "the latest"),
        ("slots_needed(together)", "sum(map(len, together))", "add up the lengths"),
        ("[*admitted, position]", "[position]", "fits alone"),
        ("> slots", ">= slots", "exactly full"),
        ("break", "continue", "past a run that does not fit"),
        ("return admitted", "return sorted(admitted)", "in the order"),
    ],
}

ALSO_RIGHT = {
    "shared_tokens": [
        ("    count = 0", "    import os\n    return len(os.path.commonprefix([a, b]))"),
    ],
    "slots_needed": [(PREFIX, "str(tokens[: end + 1])")],
    "who_runs": [(ORDER, "key=lambda position: runs[position][0], reverse=True")],
}
