share_of_zero = 0.45 / (0.45 + 4 * 0.45**3)  # every text ends with one <eos>, which cancels


class Exact(wb.Script):
    async def main(self, seq: wb.ScriptSequence) -> None:
        writer = seq.writer()
        while not writer.valid:
            if writer.finished:
                writer.rewind(0)
            await writer.look()
            writer.draw(masked=False)
        seq.keep([writer])
