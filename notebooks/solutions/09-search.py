def even_ones(text: str, finished: bool) -> float:
    # An odd count can still become even, so only a finished text is ruled out.
    return -math.inf if finished and text.count("1") % 2 else 0.0
