"""A run as static HTML, for wherever there is no kernel or no widget support.

Styles are inline, since Jupyter strips style sheets from a notebook that is not trusted.
"""

import math
from html import escape

from workbench.trace.records import Output
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, printable
from workbench.widgets import formats
from workbench.widgets.pieces import read_pieces

OUTPUTS_SHOWN, IMAGES_SHOWN = 20, 8
CHARACTERS_SHOWN = 8000
"""The limit for all the outputs together."""
PROMPT_CHARACTERS_SHOWN = 400

_MUTED = "color:#858585"
_TEXT = "margin:2px 0 8px;padding:0;white-space:pre-wrap;background:transparent;line-height:1.5"

Span = tuple[str, float]
"""Some text and its logprob."""


def snapshot_html(run: Run) -> str:
    """The header and the outputs, coloured by logprob. It has no script, and a bounded size."""
    facts = " · ".join(formats.header_facts(run))
    parts = [f"<div><b>{_text(run.model, 200)}</b> {_muted(facts)}</div>"]
    if run.approximate:
        parts.append(f"<div><b>Approximate.</b> {_muted(formats.APPROXIMATE)}</div>")
    if run.error:
        parts.append(f'<pre style="{_TEXT};color:#d9534f">{_text(run.error, 2000)}</pre>')
    for _, note in run.prompt.images[:IMAGES_SHOWN]:
        attributes = (f'{name}="{escape(value)}"' for name, value in formats.image(note).items())
        parts.append(f'<img {" ".join(attributes)} style="max-height:96px;margin:4px 4px 4px 0">')
    shown = run.outputs[:OUTPUTS_SHOWN]
    for output in shown:
        prompt, spans = _spans(run, output)
        if len(prompt) > PROMPT_CHARACTERS_SHOWN:
            prompt = "…" + prompt[-PROMPT_CHARACTERS_SHOWN:]
        title = f"branch {formats.shorten(branch_name(output.branch), 60)} · {output.finish_reason}"
        text = _muted(prompt) + _coloured(spans, CHARACTERS_SHOWN // len(shown))
        # In a pre, MathJax leaves dollar signs alone.
        parts.append(f'<div>{_muted(title)}</div><pre style="{_TEXT}">{text}</pre>')
    if hidden := len(run.outputs) - len(shown):
        parts.append(f"<div>{_muted(f'and {hidden:,} more in .outputs')}</div>")
    return f'<div class="wb-snapshot">{"".join(parts)}</div>'


def _spans(run: Run, output: Output) -> tuple[str, list[Span]]:
    """The text before the output, and the output's own text cut at its tokens."""
    path = run.path(output.last_record)
    if [record.token for record in path[len(path) - len(output.tokens) :]] != output.tokens:
        path = path[:-1]  # a final EOS or stop token has a record, but is not in the output
    hidden = {at for _, own in run.prompt.placeholders() for at in range(own[0] + 1, own[-1] + 1)}
    pieces = [piece for at, piece in read_pieces(path).items() if at not in hidden]
    first = len(pieces) - len(output.tokens)
    prompt = "".join(piece.text for piece in pieces[:first])
    written = "".join(piece.text for piece in pieces[first:])
    # Healing can add the end of the prompt before the text, and a stop string comes after it.
    start = written.find(output.text)
    if start < 0:
        return prompt, [(output.text, math.nan)]
    spans, offset = [], -start
    for piece in pieces[first:]:
        spans.append(
            (output.text[max(0, offset) : max(0, offset + len(piece.text))], piece.logprob)
        )
        offset += len(piece.text)
    return prompt + written[:start], spans


def _coloured(spans: list[Span], room: int) -> str:
    parts = []
    for text, logprob in spans:
        html, colour = _text(text, room), formats.logprob_colour(logprob)
        if html:
            parts.append(
                f'<span style="background-color:{colour}">{html}</span>' if colour else html
            )
        room -= len(printable(text))
        if room < 0:
            break
    return "".join(parts)


def _text(text: str, limit: int) -> str:
    return escape(formats.shorten(text, limit))


def _muted(text: str) -> str:
    return f'<span style="{_MUTED}">{escape(printable(text))}</span>'
