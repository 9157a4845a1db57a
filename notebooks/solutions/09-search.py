def target_shares(probabilities, scores):
    products = {text: p * math.exp(scores[text]) for text, p in probabilities.items()}
    total = sum(products.values())
    return {text: product / total for text, product in products.items()}


def even_ones(text, finished):
    # An odd count can still become even, so only a finished text is ruled out.
    odd = text.count("1") % 2 == 1
    return -math.inf if finished and odd else 0.0


def beam_step(beams, after, width):
    longer = {}
    for text, so_far in beams.items():
        for token, probability in after[text].items():
            longer[text + token] = so_far * probability
    ranked = sorted(longer, key=longer.get, reverse=True)
    return {text: longer[text] for text in ranked[:width]}
