def shared_tokens(a, b):
    count = 0
    for one, other in zip(a, b, strict=False):
        if one != other:
            return count
        count += 1
    return count


def slots_needed(sequences):
    # The tree has one slot for each different prefix.
    prefixes = {tuple(tokens[: end + 1]) for tokens in sequences for end in range(len(tokens))}
    return len(prefixes)


def who_runs(runs, slots):
    # `sorted` keeps equals in their order, which is that of arrival.
    order = sorted(range(len(runs)), key=lambda position: -runs[position][0])
    admitted = []
    for position in order:
        together = [runs[one][1] for one in [*admitted, position]]
        if slots_needed(together) > slots:
            break
        admitted.append(position)
    return admitted
