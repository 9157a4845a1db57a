import workbench as wb


def has_no_e(token):
    return b"e" not in token.lower()


class NoE(wb.Controller):
    def step(self, seq):
        if len(seq.generated) == 6:
            return wb.Stop()
        return wb.Sample(mask=seq.vocab.where(has_no_e))
