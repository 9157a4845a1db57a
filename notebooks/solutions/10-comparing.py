def distinct_share(text, n):
    words = text.split()
    grams = [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]
    return len(set(grams)) / len(grams)


def paired_gaps(rival, baseline):
    return {prompt: mean(rival[prompt]) - mean(baseline[prompt]) for prompt in rival}


def held_out_score(scores):
    half = len(next(iter(scores.values()))) // 2
    best = max(scores.values(), key=lambda row: mean(row[:half]))
    return mean(best[half:])
