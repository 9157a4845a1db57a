pet = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "kind": {"enum": ["cat", "dog"]},
        "age": {"type": "integer", "minimum": 0, "maximum": 30},
    },
    "required": ["name", "kind", "age"],
    "additionalProperties": False,
}

balanced = wb.Grammar("""
    start: ("(" start? ")")+
""")

arithmetic = wb.Grammar("""
    start: item (("+" | "*") item)*
    item: /[0-9]+/ | "(" start ")"
""")
