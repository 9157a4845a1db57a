"""From logits to a token: the mask, the stages, the draw, and the rules for stopping."""
