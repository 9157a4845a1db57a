share_of_zero = 0.45 / (0.45 + 4 * 0.45**3)  # every text ends with one <eos>, which cancels


class Exact(wb.Controller):
    def step(self, seq: wb.SequenceView) -> wb.Action:
        if len(seq.generated) < 2:
            return wb.Sample(mask=~seq.vocab.eos)
        # Both bits go back. Drawing only the last one again would be masking after all.
        return wb.Splice(backtrack=2) if seq.generated_text == "01" else wb.Stop()
