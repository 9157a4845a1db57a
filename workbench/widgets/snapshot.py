"""A run as static HTML, for wherever there is no kernel or no widget support.

Styles are inline, since Jupyter strips style sheets from a notebook that is not trusted.
"""

import math
from collections.abc import Iterator
from html import escape

from workbench.trace.records import Output
from workbench.trace.run import Run
from workbench.trace.summary import branch_name, printable
from workbench.widgets import formats
from workbench.widgets.clicks import clicks
from workbench.widgets.pieces import read_pieces
from workbench.widgets.run_tree import first_selection
from workbench.widgets.standings import standings

OUTPUTS_SHOWN, IMAGES_SHOWN = 20, 8
CHARACTERS_SHOWN = 8000
"""The limit for all the outputs together."""
PROMPT_CHARACTERS_SHOWN = 400

BRANCHED_SHOWN = 8

# Faded rather than grey, since no one grey is readable in both themes.
_MUTED = "opacity:0.7"
# Hides the bare "model not found" that JupyterLab puts in the place of a widget with no kernel.
_HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(.wb-snapshot) + * > .jupyter-widgets:not(:has(*))"
    " { display: none }</style>"
)
_ERROR = "border-left:3px solid #d9534f;padding-left:8px"
_TEXT = "margin:2px 0 8px;padding:0;white-space:pre-wrap;background:transparent;line-height:1.5"

Span = tuple[str, float]
"""Some text and its logprob."""


def show_snapshot(run: Run, css_class: str, *, update: bool = False) -> None:
    """Display a static copy of a run in an output of its own, or `update` those displayed.

    A widget dies with its kernel, and JupyterLab does not fall back on HTML in the same output. The
    inspector hides the copy, by `css_class`, for as long as it is there.
    """
    from IPython.display import display

    html = f'<div class="{css_class}">{snapshot_html(run)}{_HIDE_DEAD_WIDGET}</div>'
    snapshot = {"text/plain": repr(run), "text/html": html}
    display(snapshot, raw=True, display_id=css_class, update=update)


def snapshot_html(run: Run) -> str:
    """The header, the outputs and the clicked branches. It has no script, and a bounded size."""
    facts = " · ".join(formats.header_facts(run))
    parts = [f"<div><b>{_text(run.model, 200)}</b> {_muted(facts)}</div>"]
    if run.approximate:
        parts.append(f"<div><b>Approximate.</b> {_muted(formats.APPROXIMATE)}</div>")
    if run.error:
        parts.append(f'<pre style="{_TEXT};{_ERROR}">{_text(run.error, 2000)}</pre>')
    for _, note in run.prompt.images[:IMAGES_SHOWN]:
        attributes = (f'{name}="{escape(value)}"' for name, value in formats.image(note).items())
        parts.append(f'<img {" ".join(attributes)} style="max-height:96px;margin:4px 4px 4px 0">')
    shown, ranks = run.outputs[:OUTPUTS_SHOWN], standings(run)
    for output in shown:
        facts = f"branch {formats.shorten(branch_name(output.branch), 60)} · {output.finish_reason}"
        if standing := ranks.get(output.branch):
            score = formats.annotation(output.annotations["score"])
            facts = f"{'winner' if standing.won else f'#{standing.rank}'} · score {score} · {facts}"
        parts.append(_output(facts, run, output, CHARACTERS_SHOWN // len(shown)))
    if hidden := len(run.outputs) - len(shown):
        parts.append(f"<div>{_muted(f'and {hidden:,} more in .outputs')}</div>")
    return f'<div class="wb-snapshot">{"".join((*parts, *_branched(run)))}</div>'


def _branched(run: Run) -> Iterator[str]:
    """Of each of the latest clicks, the branch that it changed."""
    shown = run.branched[-BRANCHED_SHOWN:]
    if hidden := len(run.branched) - len(shown):
        yield f"<div>{_muted(f'{hidden:,} earlier clicked branches are not shown')}</div>"
    for one in shown:
        changed, ends = first_selection(one), (*one.outputs, *one.pruned)
        output = next(
            (o for o in ends if changed in [r.id for r in one.path(o.last_record)]), ends[0]
        )
        call = clicks[one].repeated_by if one in clicks else "a clicked branch"
        facts = f"{formats.shorten(call, 300)} · {formats.ending(one, output)}"
        yield _output(facts, one, output, CHARACTERS_SHOWN // len(shown))


def _output(title: str, run: Run, output: Output, room: int) -> str:
    prompt, spans = _spans(run, output)
    if len(prompt) > PROMPT_CHARACTERS_SHOWN:
        prompt = "…" + prompt[-PROMPT_CHARACTERS_SHOWN:]
    text = _muted(prompt) + _coloured(spans, room)
    # In a pre or a code, MathJax leaves dollar signs alone.
    return (
        f'<div><code style="{_TEXT}">{_muted(title)}</code></div><pre style="{_TEXT}">{text}</pre>'
    )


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
