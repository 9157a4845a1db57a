"""The parts of a sweep: planning its cells (strategy, prompt, seed), running and storing them."""
