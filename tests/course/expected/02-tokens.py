CLAIMS = [
    r"a \[97\].*\nï \[195, 175\] b'\\xc3.*\n🦊 \[\d+, \d+, \d+, \d+\]",
    r"\[b' cat'\]",
    r"\[b' cat', b'aly",
    r"\[b' ', b'1', b'7', b'8', b'9'\]",
    r"'🦊' +\[b'\\xf0[^']*', b'",
    r"is (\d{3},\d{3}|\d+(,\d{3}){2,}) times as likely",
    r"b' is', b' '\]\n'\d",
    r"the token: b' Paris'\nthe new text: 'Paris'",
    r"its name, as text: \[b'<', b'",
]

EVERY_WAY = """
    if not data:
        return 1
    return sum(count_spellings(data[len(t) :], known) for t in known if data.startswith(t))
"""

WRONG = {
    "healing_allows": [
        ("data.startswith(last)", "data.startswith(last) and data != last", "chosen again"),
        ("data.startswith(last)", "last in data", r"b'an'\) gave \[1, 2, 3, 4\].*at its start"),
        ("data.startswith(last)", "last.startswith(data)", "other way round"),
        ("[token for", "[data for", "Return their ids"),
    ],
    "tokenize": [
        ("max(n for", "min(n for", "shortest"),
        ("data[:n] in known", "all(data[: m + 1] in known for m in range(n))", "b'cats'.*longer"),
        ("data = data[longest:]", "pass", r"b'ats'.*did not finish.*never ends"),
        ("data = data[longest:]", "break", "first token alone"),
    ],
    "count_spellings": [
        ("ways = [1]", "ways = [0]", "empty text"),
        (" if data[start:end] in known", "", "every way to cut"),
        ("sum(ways[start]", "any(ways[start]", "Add up"),
        ("range(end)", "range(max(0, end - 2), end)", "can be longer"),
        ("\n    ways = [1]", f"{EVERY_WAY}    ways = [1]", "100,000 times.*Keep each count"),
    ],
}

ALSO_RIGHT = {
    "healing_allows": [("data.startswith(last)", "data[: len(last)] == last")],
    "tokenize": [("max(n for", "max(len(t) for t in known if data.startswith(t)) # (n for")],
    "count_spellings": [("data[start:end] in known", "any(data[start:end] == t for t in known)")],
}
