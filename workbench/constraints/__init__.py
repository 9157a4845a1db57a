"""Constraints: from a description of a language to the tokens that keep a text inside it."""
