"""A run as a file. docs/formats.md describes the format."""
