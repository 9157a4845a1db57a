"""Backtracking: one question, asked in two languages."""

from dataclasses import dataclass

import workbench as wb


@dataclass
class TwoLanguages(wb.Script):
    """Asks for the prompt's phrase in one language, takes that back, and asks for it in another.

    The second answer cannot lean on the first, and the prompt is computed once for both.
    Each answer is stored as a variable with the name of its language.
    """

    first: str = "French"
    second: str = "German"
    answer_tokens: int = 16

    async def main(self, seq: wb.ScriptSequence) -> None:
        question = seq.label()
        for language in (self.first, self.second):
            seq.rewind(question)
            seq.append(f' in {language} is "')
            answer = await seq.gen(stop=['"', "\n"], max_tokens=self.answer_tokens)
            seq.append('"')
            seq.variables[language] = answer.text
