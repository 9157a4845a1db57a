THIRD = r"(2[7-9]|3\d)%"
SMALL = r"0\.(0\d|1[0-5])"

CLAIMS = [
    rf"conditioning, (2[6-9]|3[0-4])\d texts. 00: {THIRD}, 10: {THIRD}, 11: {THIRD}",
    r"masking, 5000 texts. 00: (4[89]|5[0-2])%",
    r"truth: 5.9%, masking: 50.0%",
    r"(?s)(00000 has  1.5% of the weight.*){4}",
    r"(?s)(1[01]{4} has 23.5% of the weight.*){4}",
    r"masking +[45]\d% +0\.4\d +5\n",
    r"SMC, 2 particles +[23]\d%",
    r"ASAp, 2 rounds +[23]\d%",
    rf"rejection +\d% +{SMALL} +1\d\d\n",
    rf"SMC, 16 particles +\d% +{SMALL} +9\d\n",
    rf"ASAp, 32 rounds +\d% +{SMALL} +1\d\d\n",
    r"an error of about 0\.11",
    r"Figure size .* with 2 Axes",
    r"with no constraint: ' New York",
    r"Los Angeles. +truth: (8[5-9]|9\d)\.",
    r"New Haven. +truth: +0\.0\d%, masking: 8\d\.",
    r"valid with no constraint: 0\.\d%",
    r"rejection +\d% +\S+ +[2-9]\d\d\nSMC +\d% +\S+ +\d\d\nASAp +\d% +\S+ +\d\d\n",
]

SHARES = "{text: probabilities[text] / total for text in valid}"
AGAIN = "return wb.Splice(backtrack=2)"
DRAW = "return wb.Sample(mask=~seq.vocab.eos)"
ONCE = (
    'if hasattr(self, "tried"):\n'
    '                return wb.Splice("0", backtrack=1)\n'
    "            self.tried = True\n"
    f"            {AGAIN}"
)
LOOKING_AHEAD = (
    'if seq.generated_text == "0":\n'
    '                return wb.Splice("0")\n'
    "            bias = None if seq.generated else {1: math.log(2)}\n"
    "            return wb.Sample(mask=~seq.vocab.eos, bias=bias)"
)

WRONG = {
    "condition": [
        ("probabilities[text] / total", "probabilities[text]", r"'cat': 0.3, .*add up to 1"),
        ("probabilities[text] / total", "1 / len(valid)", "the same share"),
        ("/ total", "/ len(valid)", "how many valid texts"),
        ("/ total", "+ (1 - total) / len(valid)", "equal parts"),
        ("total for text in valid", "total for text in probabilities", "kept the texts"),
    ],
    "masked_share": [
        ("return share", "return 1 / len(valid)", "the conditional share"),
        ("/= len(allowed)", "/= 2", r"'00', \['00', '10', '11'\]\) gave 0.25.*is certain"),
        ("{other[at] for", "{other for", "texts that are left"),
        (" if other.startswith(text[:at])", "", "start with the prefix"),
        ("/= len(allowed)", "*= 0.45 if len(allowed) == 2 else 1", "not 0.45"),
        ("share /= len(allowed)", "share = 1 / len(allowed)", "last step alone"),
    ],
    "exact": [
        ("backtrack=2", "backtrack=1", r"'00' in (49|5[01])%.*only the second bit"),
        (DRAW, LOOKING_AHEAD.replace("log(2)", "log(1)"), "what masking gives"),
        (AGAIN, 'return wb.Splice("00", backtrack=2)', "bits of your own"),
        (AGAIN, 'return wb.Splice("11", backtrack=2)', "bits of your own"),
        (AGAIN, ONCE, "starting again once"),
        (AGAIN, 'return wb.Stop(pruned="invalid")', "no answer.*pruned branch"),
        (AGAIN, "return wb.Stop()", "gave '01'.*not allowed"),
        (DRAW, 'return wb.Splice(str(seq.rng.choice(["00", "10", "11"])))', "text yourself"),
        (DRAW, "return wb.Sample()", "drew EOS"),
        ("return wb.Stop()", DRAW, "goes on after two bits"),
        ("return wb.Stop()", AGAIN, "went on and on"),
    ],
}

ALSO_RIGHT = {
    "condition": [(SHARES, "{t: p / total for t, p in probabilities.items() if t in valid}")],
    "masked_share": [("/= len(allowed)", "*= 0.5 if allowed == {'0', '1'} else 1")],
    "exact": [
        (DRAW, LOOKING_AHEAD),
        (AGAIN, 'return wb.Splice(str(seq.rng.choice(["00", "10", "11"])), backtrack=2)'),
    ],
}
