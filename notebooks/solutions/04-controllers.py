class ThreeNumbers(wb.Controller):
    def step(self, seq):
        if len(seq.generated) == 3:
            return wb.Stop()
        return wb.Sample(mask=seq.vocab.where(bytes.isdigit))


class NeverTwice(wb.Controller):
    def step(self, seq):
        return wb.Sample(mask=~seq.vocab.only(seq.tokens[-1:]))


class NeverBad(wb.Controller):
    def step(self, seq):
        for n in (1, 2, 3):
            if seq.vocab.decode(seq.generated[-n:]) == "bad":
                return wb.Splice("good", backtrack=n)
        return wb.Sample()
