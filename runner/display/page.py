"""report.html: one self-contained page. Every piece of text goes through `escape`."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from importlib import resources

from runner.analysis.verdict import Verdict, show
from runner.display.text import number

_METRICS = ("loss", "accuracy", "auc", "r2", "rmse", "gap")


@dataclass(frozen=True)
class Section:
    """One run or sweep."""

    title: str
    lines: list[str]
    pictures: dict[str, bytes]  # PNGs, by description
    verdict: Verdict


def render(sections: Sequence[Section], overview: bytes | None = None) -> str:
    body = "".join(map(_section, sections))
    if len(sections) > 1:
        body = f'{_overview(sections, overview)}<div class="columns">{body}</div>'
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    head, _, tail = template.partition("<!-- body -->")
    return (
        head.replace("<!-- title -->", escape(", ".join(s.title for s in sections))) + body + tail
    )


def _overview(sections: Sequence[Section], curves: bytes | None) -> str:
    rows = [
        [
            s.title,
            len(s.verdict.runs),
            " ".join(f"{k}={show(v)}" for k, v in best.values.items()),
            r.metric,
            best.mean,
        ]
        for s in sections
        for r in s.verdict.rankings
        if (best := r.best)
    ]
    table = _table(["folder", "runs", "best setting", "metric", "score"], rows)
    note = "<p>Scores compare only where the data and the loss are the same.</p>"
    picture = _picture("The best run of each", curves) if curves else ""
    return f'<h1>Side by side</h1>{table}{note}<div class="pictures">{picture}</div>'


def _section(section: Section) -> str:
    lines = "".join(map(_line, section.lines))
    pictures = "".join(_picture(*picture) for picture in section.pictures.items())
    runs = section.verdict.runs
    keys = list(runs[0].values)
    names = dict.fromkeys(name for run in runs for name in run.result.metrics)
    metrics = [name for name in names if name.split("_", 1)[-1] in _METRICS]
    rows = (
        [
            rank,
            run.name if run.name != "." else section.title,
            *(v if type(v := run.values.get(key)) in (int, float) else show(v) for key in keys),
            run.result.diagnosis or run.result.error or run.result.status,
            *map(run.result.metrics.get, metrics),
        ]
        for rank, run in enumerate(runs, 1)
    )
    return (
        f'<section><h1>{escape(section.title)}</h1><div class="verdict">{lines}</div>'
        f'<div class="pictures">{pictures}</div><h2>Runs</h2>'
        f"{_table(['rank', 'run', *keys, 'diagnosis', *metrics], rows)}</section>"
    )


def _line(line: str) -> str:
    words, found, command = line.partition("Try: ")
    if found and not words.strip():
        return f"<p>Try: <code>{escape(command)}</code></p>"
    return f"<p>{escape(line)}</p>"


def _picture(description: str, png: bytes) -> str:
    wide = ' class="wide"' if int.from_bytes(png[16:20]) > 1500 else ""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img{wide} alt="{escape(description)}" src="{source}">'


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th><button>{escape(name)}</button></th>" for name in header)
    body = "\n".join(
        f"<tr>{''.join(f'<td>{escape(number(cell))}' for cell in row)}" for row in rows
    )
    return (
        f'<div class="scroll"><table><thead><tr>{head}</thead><tbody>{body}</tbody></table></div>'
    )
