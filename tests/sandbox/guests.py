"""Controllers that run both natively and in the sandbox."""

from dataclasses import dataclass, field

import workbench as wb


@dataclass
class Forking(wb.Controller):
    """Forks twice. What a branch writes depends on what its own copy has seen."""

    seen: list[int] = field(default_factory=list)

    def step(self, seq):
        self.seen.append(len(seq.generated))
        if len(self.seen) == 3:
            return wb.Fork(2)
        if len(self.seen) == 6:
            return wb.Fork([wb.Splice("A", backtrack=1), wb.Sample(), wb.Stop(pruned="no")])
        if len(self.seen) > 8 + seq.branch[-1]:
            seq.variables[str(seq.branch)] = self.seen
            return wb.Stop()
        return wb.Sample(mask=~seq.vocab.eos, sampler=[wb.Temperature(1 + len(self.seen) / 10)])


class Everything(wb.Controller):
    """Uses each thing that a guest has, and notes what it is told."""

    def __init__(self):
        self.done, self.start = 0, None

    def step(self, seq):
        vocab, self.done = seq.vocab, self.done + 1
        upper, short = vocab.where(bytes.isupper), vocab.where(lambda token: len(token) == 1)
        state = seq.constraint_state
        if self.done < 3:
            self.start = seq.label()
        seq.variables.setdefault("log", []).append(
            [
                [seq.tokens, seq.generated, seq.text, seq.generated_text, len(seq)],
                [seq.rng.random(), int(seq.rng.integers(5, 99)), str(seq.rng.choice(["x", "y"]))],
                [int(seq.rng.choice(4, p=[0.3, 0, 0.5, 0.2])) for _ in range(5)],
                [seq.tokens_since(self.start), seq.text_since(self.start)],
                [len(vocab), vocab[40].hex(), vocab.encode("é <s>"), vocab.special("<|end|>")],
                [vocab.decode(seq.tokens), vocab.decode(seq.tokens, control=True)],
                [sorted(vocab.eos_ids), list(upper & short), len(upper | short), 40 in upper],
                [len(short - upper), state and [state.complete, state.allows(40)]],
            ]
        )
        seq.annotate(score=self.done / 2, note="fine")
        print("step", self.done, "é")
        stages = [wb.TopK(50), wb.TopP(0.95), wb.MinP(0.01), wb.Typical(0.9)]
        actions = [
            wb.Sample(upper, sampler=stages),
            wb.Sample(vocab.only([40, 41, 42]), bias={41: 3.0}, sampler=wb.Greedy()),
            *[wb.Sample(constraint=wb.Regex("[a-f]{2}[0-9]+"))] * 3,
            wb.Splice(vocab.encode(" the cat"), backtrack=2),
            wb.Sample(constraint=wb.Grammar("%import common.INT\nstart: INT")),
            wb.Sample(constraint=wb.Grammar('root ::= "x" | "y"', "gbnf")),
            wb.Sample(constraint=wb.Choices(["yes", "no"])),
            wb.Sample(constraint=wb.Substring("the dog sat", whole_words=True)),
            wb.Fork([wb.Wait("go"), wb.Splice([50])]),
        ]
        if self.done <= len(actions):
            return actions[self.done - 1]
        seq.variables["go"] = seq.variables["gone"] = True
        del seq.variables["gone"]
        return wb.Stop()
