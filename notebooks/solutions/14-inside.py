def settles_at(favourites):
    layer = len(favourites) - 1
    while layer > 0 and favourites[layer - 1] == favourites[-1]:
        layer -= 1
    return layer


def mean_difference(pairs):
    differences = [[a - b for a, b in zip(towards, away, strict=True)] for towards, away in pairs]
    return [sum(place) / len(pairs) for place in zip(*differences, strict=True)]


def steered_pass(blocks, state, layer, vector, scale):
    for number, block in enumerate(blocks):
        state = block(state)
        if number == layer:
            state = [x + scale * v for x, v in zip(state, vector, strict=True)]
    return state
