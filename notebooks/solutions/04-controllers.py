def is_s_word(token: bytes) -> bool:
    return token.startswith(b" s") and token[1:].isalpha() and token.islower()


class Alliteration(wb.Controller):
    def step(self, seq: wb.SequenceView) -> wb.Action:
        if len(seq.generated) == 5:
            return wb.Stop()
        return wb.Sample(mask=seq.vocab.where(is_s_word))
