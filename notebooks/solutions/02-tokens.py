def healing_allows(tokens, last):
    return [token for token, data in enumerate(tokens) if data.startswith(last)]


def tokenize(data, known):
    tokens = []
    while data:
        longest = max(n for n in range(1, len(data) + 1) if data[:n] in known)
        tokens.append(data[:longest])
        data = data[longest:]
    return tokens


def count_spellings(data, known):
    ways = [1]  # ways[n] counts the spellings of data[:n]
    for end in range(1, len(data) + 1):
        ways.append(sum(ways[start] for start in range(end) if data[start:end] in known))
    return ways[-1]
