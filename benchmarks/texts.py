"""Seeded texts for the mask benchmark. Each seed gives a different one."""

import json
import random
import string

WORDS = (  # noqa: SIM905 (reads better than a list of forty)
    "account buffer carrot delta engine forest garden harbour index journey kettle lantern market "
    "needle orange packet quarter river signal timber update valley window yellow count total "
    "length offset result value first last node left right size limit cursor width height"
).split()


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def email(rng: random.Random) -> str:
    first, last, host = rng.sample(WORDS, 3)
    return f"{first}.{last}{rng.randrange(1000)}@{host}.example.org"


def timestamp(rng: random.Random) -> str:
    day = f"{rng.randint(1900, 2099)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    return f"{day}T{rng.randrange(24):02}:{rng.randrange(60):02}:{rng.randrange(60):02}Z"


def quoted(rng: random.Random) -> str:
    return f'"{sentence(rng, 25)}"'


def prose(rng: random.Random, sentences: int = 4) -> str:
    return " ".join(sentence(rng, rng.randint(5, 12)).capitalize() + "." for _ in range(sentences))


def json_text(rng: random.Random, members: int = 12) -> str:
    def value(depth: int) -> object:
        match rng.randrange(6 if depth else 4):
            case 0 | 1:
                return sentence(rng, rng.randint(1, 6))
            case 2:
                return rng.choice([rng.randrange(10_000), round(rng.uniform(-99, 99), 2)])
            case 3:
                return rng.choice([True, False, None])
            case 4:
                return [value(depth - 1) for _ in range(rng.randint(1, 5))]
        return {word: value(depth - 1) for word in rng.sample(WORDS, rng.randint(1, 5))}

    document = {f"{rng.choice(WORDS)}_{index}": value(3) for index in range(members)}
    return json.dumps(document, indent=rng.choice([None, 2]))


def person(rng: random.Random) -> str:
    name, city = sentence(rng, 2).title(), rng.choice(WORDS).title()
    return json.dumps({"name": name, "age": rng.randrange(100), "city": city, "employed": True})


def sql(rng: random.Random) -> str:
    def field() -> str:
        return ".".join(rng.sample(WORDS, rng.randint(1, 2)))

    def select(depth: int) -> str:
        tests = [
            f"{field()} {rng.choice(['=', '<', '>='])} {rng.randrange(500)}",
            f"{field()} LIKE '%{rng.choice(WORDS)}%'",
            f"({field()} IS NULL OR {field()} * 2.5 > {field()})",
            *([f"{field()} IN ({select(depth - 1)})"] if depth else []),
        ]
        rng.shuffle(tests)
        return (
            f"SELECT {field()}, SUM({field()}) AS {rng.choice(WORDS)}\nFROM {rng.choice(WORDS)} "
            f"LEFT JOIN {rng.choice(WORDS)} ON {field()} = {field()}\nWHERE {' AND '.join(tests)}\n"
            f"GROUP BY {field()} ORDER BY {field()} DESC LIMIT {rng.randrange(50)}"
        )

    return select(1) + ";"


def c_program(rng: random.Random, functions: int = 2) -> str:
    def name() -> str:
        return rng.choice(
            [rng.choice(string.ascii_lowercase), "_".join(rng.sample(WORDS, 2)), *WORDS[-9:]]
        )

    def expression(depth: int) -> str:
        match rng.randrange(8 if depth else 3):
            case 0 | 1:
                return name()
            case 2:
                return rng.choice([str(rng.randrange(300)), "0.5", "'x'", f"{name()}->{name()}"])
            case 3:
                return f"{name()}[{expression(depth - 1)}]"
            case 4:
                return f"{name()}({expression(depth - 1)}, &{name()})"
            case 5:
                return f"({expression(depth - 1)} {rng.choice('+-')} {expression(depth - 1)})"
        operator = rng.choice(["+", "-", "*", "/", "<", "==", "&&", "<<"])
        return f"{expression(depth - 1)} {operator} {expression(depth - 1)}"

    def block(depth: int, indent: str) -> str:
        lines = [
            f"{indent}    {statement(depth, indent + '    ')}\n" for _ in range(rng.randint(2, 4))
        ]
        return "{\n" + "".join(lines) + indent + "}"

    def statement(depth: int, indent: str) -> str:
        match rng.randrange(8 if depth else 5):
            case 0:
                return (
                    f"{rng.choice(['int ', 'double ', 'const char *'])}{name()} = {expression(2)};"
                )
            case 1 | 2:
                return f"{name()} {rng.choice(['=', '+='])} {expression(2)};"
            case 3:
                return (
                    f'printf("{sentence(rng, 2)}: %d\\n", {expression(1)}); // {sentence(rng, 3)}'
                )
            case 4:
                return f"return {expression(2)};"
            case 5:
                return f"for (int i = 0; i < {name()}; i++) {block(depth - 1, indent)}"
        return f"{rng.choice(['if', 'while'])} ({expression(2)}) {block(depth - 1, indent)}"

    heads = (f"static int {name()}(struct node *{name()}, long {name()})" for _ in range(functions))
    return "#include <stdio.h>\n\n" + "\n\n".join(f"{head} {block(2, '')}" for head in heads)
