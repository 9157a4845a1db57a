"""Context-free grammars: a lexer that tries every cut, under an Earley parser."""
