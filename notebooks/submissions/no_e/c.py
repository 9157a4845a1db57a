import workbench as wb


class NoE(wb.Controller):
    def step(self, seq):
        while len(seq.generated) < 6:
            wb.Sample()
        return wb.Stop()
