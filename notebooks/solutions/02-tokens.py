def healing_allows(last: bytes) -> set[int]:
    return {token for token, data in enumerate(vocab) if data.startswith(last)}


def spellings(data: bytes) -> int:
    ways = [1]  # of spelling each prefix
    for end in range(1, len(data) + 1):
        ways.append(sum(ways[start] for start in range(end) if data[start:end] in known))
    return ways[-1]
