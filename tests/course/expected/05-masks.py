CLAIMS = [
    r"b'snake' -> in a word\nb'snake_' -> before a word\nb'snake__case' -> None",
    r"tokens are allowed: [1-4]\d%",
    r"the same mask: True\nthat took [\d,]+ steps: [1-7]\d% of",
    r"first mask worked out [1-4]\d\d answers\nthe second mask worked out 0 answers",
    r"the same mask: True\n\[('[a-z]+(_[a-z]+)*_?'(, )?){3}\]",
    r"after 'snake': '_' is allowed.*\nafter 'snake_': '_' is refused",
    r"the same mask: True\n> 0: \[a-z\] -> 1\n  1: .*accepts\n  2: \[a-z\] -> 1\n",
]

WRONG = {
    "mask_by_hand": [
        (', b"s_"}', "}", "deleted b's_'.*need not finish"),
        ('b"s_"}', 'b"s_", b"sCase"}', "kept b'sCase'.*Every byte"),
        ('b"s_"}', 'b"s_", b" case"}', "The space"),
        ('b"_case", ', "", "underscore may come first"),
        ('{b"s",', '{"s",', "keep the `b`"),
    ],
    "number": [
        ('("whole", "fraction")', '("whole", "point", "fraction")', r"'1\.'.*must follow"),
        ('state == "whole"', 'state in ("whole", "fraction")', r"'1\.1\.'.*second point"),
        ('state == "whole"', 'state in ("start", "whole")', "before the point"),
        ('chr(byte) in "0123456789"', "chr(byte).isdigit()", "'²'.*byte 178"),
        ('chr(byte) == "."', 'byte == "."', "is a number"),
        ('("whole", "fraction")', '("fraction",)', "optional"),
        ('("whole", "fraction")', '("start", "whole", "fraction")', "empty text"),
    ],
    "multiple_of_seven": [
        ('return "no digits"', "return 0", "text ''.*state of its own"),
        ("10 * remainder", "remainder", "'14'.*add up the digits"),
        ("10 * remainder + ", "", "last digit alone"),
        ('chr(byte) not in "0123456789"', "not chr(byte).isdigit()", "'²'.*byte 178"),
        ("int(chr(byte))", "byte", "48 for"),
        (
            "% 7\n\n    def accepts(self, state):\n        return state == 0",
            "\n\n    def accepts(self, n):\n        return n != 'no digits' and n % 7 == 0",
            "different states.*only the remainder",
        ),
    ],
}

ALSO_RIGHT = {
    "mask_by_hand": [('{b"s", b"_", b"_case", b"s_"}', '[b"s_", b"s", b"_", b"_case"]')],
    "number": [('byte) == "."', "byte).encode() == b'.'")],
    "multiple_of_seven": [("10 * remainder + int(chr(byte))", "3 * remainder + byte - 48")],
}
