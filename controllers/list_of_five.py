"""Forcing: a numbered list of exactly five items."""

from dataclasses import dataclass

import workbench as wb


@dataclass
class ListOfFive(wb.Script):
    """The script writes the numbers and the line ends, so the model cannot miscount.

    Stores the five texts as the variable `items`, and the whole list as `result`.
    """

    item_tokens: int = 20

    async def main(self, seq: wb.ScriptSequence) -> None:
        start = seq.label()
        items = []
        for number in range(1, 6):
            seq.append(f"{number}.")
            item = await seq.gen(stop="\n", max_tokens=self.item_tokens)
            seq.append("\n")
            items.append(item.strip())
        seq.variables["items"] = items
        seq.variables["result"] = seq.text_since(start)
