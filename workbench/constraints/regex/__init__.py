"""Regular expressions, as automata that are built as far as they are used."""
