"""Runners: a ragged batch of tokens in, logits out."""
