"""Strategies by prompts by seeds: planning the cells, running them, and keeping them."""
