arithmetic = wb.Grammar(r"""
    start: product ("+" product)*
    product: factor ("*" factor)*
    ?factor: NUMBER | "(" start ")"
    NUMBER: /[0-9]+/
""")
