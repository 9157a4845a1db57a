def text_probability(logprobs):
    return math.exp(sum(logprobs))


def draw(probabilities, point):
    total = 0.0
    for token, probability in enumerate(probabilities):
        total += probability
        if point < total:
            return token
    return None


def safe_softmax(logits):
    # Only differences matter, and after this shift no weight is above 1.
    shift = max(logits)
    weights = [math.exp(logit - shift) for logit in logits]
    return [weight / sum(weights) for weight in weights]
