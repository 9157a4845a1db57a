CLAIMS = [
    r"\A the [^.]*\.\n its [^e.]*\.\n",
    r"left alone: +the \w+\nafter my: +(\w+)\nsteered: +my \1\n",
    r"Rain is good, because \w.*\nRain is bad, because \w",
    r"France is Paris\. The capital of Norway is Oslo\.",
]

WRONG = {
    "three_numbers": [
        ("len(seq.generated) == 3", "len(seq.generated) > 3", "a token late"),
        ("len(seq.generated) == 3", "len(seq.tokens) == 3", "includes the prompt"),
        ("len(seq.generated) == 3", "len(seq.generated_text) >= 3", "count characters"),
        ("len(seq.generated) == 3", "len(seq.generated_text) == 3", "count characters"),
        ("len(seq.generated) == 3", "False", "never returns"),
        ("mask=seq.vocab.where(bytes.isdigit)", "", "no mask"),
        ("bytes.isdigit", "lambda token: chr(token[0]).isdigit()", "'6a'.*Every byte"),
    ],
    "never_twice": [
        ("seq.tokens[-1:]", "[seq.generated[-1]]", "IndexError.*first step"),
        ("seq.tokens[-1:]", "seq.generated[-1:]", "prompt's last token"),
        ("seq.tokens[-1:]", "seq.tokens", "every token of the text"),
        ("~seq", "seq", "Turn it round"),
    ],
    "never_bad": [
        (", backtrack=n", "", "'it is badgood'.*old one back"),
        ("backtrack=n", "backtrack=1", r"\['it ', 'is ', 'b', 'ad', '!'\].*one token"),
        ("backtrack=n", "backtrack=3", "not letters"),
        ('"good"', '" good"', "space in the word before"),
        ('== "bad"', '== b"bad"', "never true"),
        ("return wb.Sample()", "while True: wb.Sample()", "did not finish"),
        ("(1, 2, 3)", "(1,)", "last token alone"),
    ],
}

ALSO_RIGHT = {
    "three_numbers": [("bytes.isdigit", "lambda token: set(token) <= set(b'0123456789')")],
    "never_twice": [
        (
            "~seq.vocab.only(seq.tokens[-1:])",
            "seq.vocab.where(lambda t: t != seq.vocab[seq.tokens[-1]])",
        ),
    ],
    "never_bad": [('wb.Splice("good",', 'wb.Splice(seq.vocab.encode("good"),')],
}
