"""Errors in a grammar's source, each with its line and a caret."""

import re

import lark

from workbench.errors import ConstraintError

_SHOWN_AROUND = 60
_NOT_NAMES = r'"(?:\\.|[^"\\\n])*"|//[^\n]*|#[^\n]*|/(?:\\.|[^/\\])+/'
_UNCLOSED = {'"': "a string is not closed", "/": "a regex is not closed"}
_CLOSERS = {"RPAR", "RBRA", "RBRACE"}

# Lark's messages that have no position: the name to look for, and which of its uses is meant.
_NAMED = [
    (r"(?:Rule|Terminal) '(.+?)' defined more than once", "last definition"),
    (r"(?:Rule|Terminal|Template) '(.+?)' used but not defined", "use"),
    (r"Terminal used but not defined: (\S+)", "use"),
    (r"Rules aren't allowed inside terminals \(.* in (\S+)\)", "definition"),
    (r"Terminals cannot be empty \((\S+)\)", "definition"),
    (r"Recursion in terminal '(.+?)'", "definition"),
    (r"Rules defined twice:\s*\* <(\S+)", "definition"),
    (r"Rule (\S+) is marked for expansion", "definition"),
    (r"(?:nonexisting|extend) (?:rule|terminal) (\w+)", "use"),
    (r"(?:Error at|arguments used for|in template) (\w+)", "use"),
    (r"Terminals \{'(.+?)'", "use"),
]
# Others, and how to find their cause in the source.
_SPELLED = [
    (r"Empty terminals", r'(?<![\\"])""'),
    (r"Bad Range for .* \((\d+)\.\.(\d+) ", r"~\s*{}\s*\.\.\s*{}"),
    (r"Aliasing not allowed", r"(?m)^[ \t]*_?[A-Z].*->"),
    (r"Inlined rules", r"\?_"),
    (r"newlines in regular", r"(?m)(?<=[ :(|])/[^/\n]+$"),
    (r'process rule "range"', r'"(?!\\)[^"\n]{{2,}}"\s*\.\.|(?<=\.\.)\s*"(?!\\)[^"\n]{{2,}}"'),
    (r"^\('(?:.*?)\\\\(\w+)", r"\\{}"),
    (r"No such file or directory: '(?:.*/)?(\w+)\.lark", r"%import[\s\w.]*?{}"),
]
# Lark's messages that show its own objects, and what to say in their place.
_REWORDED = [
    (r"(?s)Rules defined twice:\s*\* <(\S+).*", r"two ways to write the rule \1 are the same"),
    (r"Using an undefined rule: NonTerminal\('(.*)'\)", r"there is no rule named \1"),
    (r"^there is no rule named start$", r"\g<0>; start_rule= names another to begin with"),
    (r"Rule ('_?[A-Z][A-Z_0-9]*' used but not defined)", r"Terminal \1"),
    (r"(?s)Bad Range for .* \((\S+) isn't allowed\)", r"the counts \1 are not allowed"),
    (r'(?s).*process rule "range".*', "a range is between two single characters"),
    (r"(?s)^\(.*SyntaxError\(.*", "an escape is not valid"),
    (r".*No such file or directory: (.*)", r"there is no file \1 to import"),
    (r"Terminals \{(.*)\} were marked to ignore.*", r"\1 is ignored, but not defined"),
    (r"(?:Non)?Terminal\((?:Token\('\w+', )?'(.*?)'\)+", r"\1"),
]


def error_at(
    syntax: str, source: str, offset: int, problem: str, *, column: bool = True
) -> ConstraintError:
    offset = min(offset, len(source.rstrip()))
    before, after = source[:offset].rpartition("\n")[2], source[offset:].partition("\n")[0]
    line = source.count("\n", 0, offset) + 1
    where = f"line {line}" + f", column {len(before) + 1}" * column
    before = before[-_SHOWN_AROUND:]
    quoted = re.sub(r"\s", " ", before + after[:_SHOWN_AROUND]).rstrip()
    return ConstraintError(
        f"bad {syntax} at {where}: {problem}\n    {quoted}\n    {' ' * len(before)}^"
    )


def lark_error(source: str, error: Exception) -> ConstraintError:
    """Lark's complaint about a source, in the source's terms."""
    cause = error if isinstance(error, lark.UnexpectedInput) else error.__context__
    if isinstance(cause, lark.UnexpectedInput) and _is_in(source, cause):
        return error_at("Lark grammar", source, *_syntax_problem(source, cause, error))
    message, offset = str(error), None
    for pattern, kind in _NAMED:
        if offset is None and (found := re.search(pattern, message)):
            offset = find_name(source, found[1], kind)
    for pattern, spelling in _SPELLED:
        if offset is None and (found := re.search(pattern, message)):
            written = re.search(spelling.format(*found.groups()), source)
            offset = written.start() if written else None
    for pattern, replacement in _REWORDED:
        message = re.sub(pattern, replacement, message)
    if offset is None:
        return ConstraintError(f"bad Lark grammar: {message}")
    return error_at("Lark grammar", source, offset, message)


def _is_in(source: str, error: lark.UnexpectedInput) -> bool:
    """False for an error in an imported file."""
    offset = error.pos_in_stream or 0
    if isinstance(error, lark.UnexpectedToken):
        return (source + "\n").startswith(error.token, offset)
    return (source + "\n").startswith(getattr(error, "char", ""), offset)


def _syntax_problem(source: str, cause: lark.UnexpectedInput, error: Exception) -> tuple[int, str]:
    offset = cause.pos_in_stream or 0
    if not isinstance(cause, lark.UnexpectedToken):
        char = source[offset : offset + 1]
        hint = "; strings take double quotes" * (char == "'")
        return offset, _UNCLOSED.get(char, f"{char!r} cannot come here{hint}")
    token = cause.token.strip()
    if not token and not _CLOSERS.isdisjoint(name.lstrip("_") for name in cause.accepts):
        return offset, "a bracket is not closed"
    problem = f"{token!r:.40} cannot come here" if token else "the line cannot end here"
    if "_COLON" in cause.accepts:
        return offset, f"{problem}; a definition starts with `name:`"
    if token == "{":
        return offset, f"{problem}; a count is written `~2` or `~2..3`"
    if error is not cause:  # Lark has matched it with an example of its own
        advice = str(error).partition(", at line")[0]
        problem += f" ({advice[0].lower()}{advice[1:]})"
    return offset, problem


def find_name(source: str, name: str, kind: str = "definition") -> int | None:
    """Where a Lark source has a name's "definition", its "last definition" or its first "use"."""
    words = re.finditer(rf"{_NOT_NAMES}|(?<!\w)({re.escape(name)})(?!\w)", source)
    uses = [word.start() for word in words if word[1]]
    heads = [at for at in uses if not source[:at].rpartition("\n")[2].strip(" \t?!")]
    if kind == "use" or not heads:
        return uses[0] if uses else None
    return heads[-1 if kind == "last definition" else 0]
