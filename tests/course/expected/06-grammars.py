CLAIMS = [
    r"after \[1: '\]\]' is refused.*\nafter \[\[1: '\]\]' is allowed",
    r"\{'name': 'Tom', 'age_in_years': 4\}",
    r"fast_forward=False: (.*) in 1[3-9] passes\s+fast_forward=True: \1 in [1-6] passes",
    r"passes\n\{'city': 'Vienna', 'country': 'AU'\}",
    r"the mask kept [0-4]\.\d% of",
    "refuses 'Aust'",
    r"'country': 'AT'\}\n.*'country': 'Austria'\}",
    "received.*'AT'.*from.*'AU'",
]

WRONG = {
    "pet": [
        ('"integer"', '"number"', r'allows .*"age": 2\.5.*fractions'),
        ('"minimum": 0, ', "", "`minimum`"),
        ('"minimum": 0', '"minimum": 1', "refuses.*age of 0"),
        ('{"enum": ["cat", "dog"]}', '{"type": "string"}', "fox.*`enum`"),
        ('"kind", "age"]', '"kind"]', "'age' under `required`"),
        ('{"enum": ["cat", "dog"]}', '["cat", "dog"]', "kind.*each property a dict"),
        ("False", "True", "colour.*additionalProperties"),
    ],
    "balanced": [
        ('("(" start? ")")+', '"(" start? ")"', r"'\(\)\(\)'.*side by side"),
        (" start? ", " ", "inside each other"),
        ('start? ")")+', 'start ")")*', "empty text"),
        ('("(" start? ")")+', '"("+ ")"+', "does not count"),
        ('("(" start? ")")+', '"(" start* ")"', "at the top too"),
    ],
    "arithmetic": [
        ("item)*", "item)?", r"'1\+1\+1'.*one sign only"),
        ('("+" | "*") item', '"+" | "*" item', "splits its whole group"),
        ("item)*", "item)+", "number alone"),
        (' | "(" start ")"', "", "no brackets"),
        ("/[0-9]+/", "/[0-9]/", "several digits"),
        ('"(" start ")"', '"(" /[0-9]+/ ")"', "whole sum"),
    ],
}

ALSO_RIGHT = {
    "pet": [('"maximum": 30', '"exclusiveMaximum": 31')],
    "balanced": [('("(" start? ")")+', '"()" | "(" start ")" | start start')],
    "arithmetic": [('item (("+" | "*") item)*', 'item | start "+" start | start "*" start')],
}
