def follows_rules(tokens):
    return len(tokens) == 3 and "a" not in "".join(tokens).lower()


def grade_all(names, grade):
    points = {}
    for name in names:
        try:
            points[name] = grade(name)
        except wb.WorkbenchError:
            points[name] = 0
    return points


def largest_gap(texts, expected):
    # A text that never came counts, and so does one that never should have.
    every = set(texts) | set(expected)
    return max(abs(texts.count(text) / len(texts) - expected.get(text, 0)) for text in every)
