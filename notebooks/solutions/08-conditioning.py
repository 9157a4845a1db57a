def condition(probabilities, valid):
    total = sum(probabilities[text] for text in valid)
    return {text: probabilities[text] / total for text in valid}


def masked_share(text, valid):
    share = 1.0
    for at in range(len(text)):
        allowed = {other[at] for other in valid if other.startswith(text[:at])}
        share /= len(allowed)
    return share


class Exact(wb.Controller):
    def step(self, seq):
        if len(seq.generated) < 2:
            return wb.Sample(mask=~seq.vocab.eos)
        if seq.generated_text == "01":
            # Both bits go back. Drawing only the last one again would be masking after all.
            return wb.Splice(backtrack=2)
        return wb.Stop()
