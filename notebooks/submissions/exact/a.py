import workbench as wb


class Exact(wb.Controller):
    def step(self, seq):
        if len(seq.generated) < 2:
            return wb.Sample(mask=~seq.vocab.eos)
        return wb.Splice(backtrack=1) if seq.generated_text == "01" else wb.Stop()
