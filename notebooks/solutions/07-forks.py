def tokens_to_compute(prompts: list[list[int]]) -> int:
    # A node of the tree is a distinct prefix.
    return len({tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))})
