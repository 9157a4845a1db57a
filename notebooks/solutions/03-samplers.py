from itertools import pairwise


def min_p(probabilities, p):
    bar = p * max(probabilities)
    kept = [one if one >= bar else 0 for one in probabilities]
    return [one / sum(kept) for one in kept]


def top_p(probabilities, p):
    chosen = [0] * len(probabilities)
    for token in sorted(range(len(probabilities)), key=lambda i: -probabilities[i]):
        if sum(chosen) < p:
            chosen[token] = probabilities[token]
    return [one / sum(chosen) for one in chosen]


def no_pair_twice(logits, context):
    history = context.history
    for first, second in pairwise(history):
        if first == history[-1]:
            logits[second] = -math.inf
    return logits
