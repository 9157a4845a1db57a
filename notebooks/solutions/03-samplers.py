import math


def my_min_p(logits: torch.Tensor, context: wb.StageContext) -> torch.Tensor:
    # A ratio of probabilities is a difference of logits.
    return logits.masked_fill(logits < logits.max() + math.log(0.1), -torch.inf)
