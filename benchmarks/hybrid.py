"""A random model of Qwen3.5-0.8B's shape: its speed beside transformers, and its memory.

./run python benchmarks/hybrid.py

As a script it measures the memory of 1,000 forks. `compare.py hybrid` gives the speed.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import transformers
from generate import branching, fresh_prompt, warm_up
from timing import OURS, SMOLLM, Row, memory_samples, our_model, rows_of, their_model

import workbench as wb

FORKS, BUDGET, MIB = 1000, 512 << 20, 1 << 20
SHAPE = {
    "vocab_size": 248_320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


@contextmanager
def random_model() -> Iterator[str]:
    """Its folder. The weights are in bfloat16, as the real ones are."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("qwen3_5_text", **SHAPE)
    with tempfile.TemporaryDirectory() as folder:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(folder)
        del model
        transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
        yield folder


def decoding() -> Iterator[Row]:
    with random_model() as folder:
        warm_up(folder)
        for work, branches, target in [("1 branch", 1, 1), ("16 branches", 16, 3)]:
            times = branching(folder, branches, {}, repeats=3)
            (row,) = rows_of(f"hybrid 0.8B, {work}", times, {"transformers": target})
            if by_hand := times.get("by hand"):
                remark = f"{by_hand / times[OURS]:.2f}x if the peer's prompt is shared by hand"
                row = row._replace(remark=remark)
            yield row
        our_model.cache_clear()
        their_model.cache_clear()


def main() -> None:
    with random_model() as folder:
        lm = wb.load(folder, device="cpu", state_bytes=BUDGET)
        lm.generate("A first pass reads the weights.", max_tokens=2)
        with memory_samples(0.02) as memory:
            run = lm.generate(fresh_prompt(), n=FORKS, max_tokens=4, ignore_eos=True, seed=0)
        pool, usage = lm.engine.sharing(), run.usage
    each = pool.bytes_per_checkpoint / MIB
    print(f"a state for each fork would take {FORKS * each:,.0f} MiB")
    print(f"{pool.checkpoints} checkpoints: {pool.checkpoints * each:,.0f} of {BUDGET // MIB} MiB")
    print(f"the process grew by at most {max(memory) - memory[0]:,.0f} MiB")
    print(f"{usage.computed_tokens:,} tokens computed, {usage.recomputed_tokens:,} of them again")


if __name__ == "__main__":
    main()
