"""An explanation as HTML: the user's lines beside the steps that they became. It needs no script."""

from __future__ import annotations

import html
import itertools
import linecache
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jitgrad.debugging.findings import Findings
from jitgrad.debugging.profile import duration, share
from jitgrad.ir.node import Source
from jitgrad.schedule.memory import Array
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Kernel, LibraryCall, Repeat, Step, While

_CONTEXT = 2  # lines shown around each that matters
_NOTABLE_SHARE = 0.02  # of the time, for a step's to be shown beside its lines

# Colours are translucent and the text's is inherited, so that it suits light and dark notebooks.
_STYLE = """
.jitgrad { font: 14px/1.45 system-ui, sans-serif; max-width: 1200px }
.jitgrad h3 { font-size: 18px; margin: 0 }
.jitgrad h4 { font-size: 12px; letter-spacing: .06em; text-transform: uppercase;
  margin: 16px 0 6px; opacity: .7 }
.jitgrad pre, .jitgrad code { font: 12.5px/1.5 ui-monospace, monospace; background: none; margin: 0 }
.jitgrad pre { overflow: auto; max-height: 420px; padding: 6px 0 }
.jitgrad summary { cursor: pointer; opacity: .8 }
.jitgrad .panes { display: flex; flex-wrap: wrap; gap: 0 28px }
.jitgrad .panes > div { flex: 3 1 440px; min-width: 0 }
.jitgrad .panes > div + div { flex: 2 1 300px }
.jitgrad .file { border: 1px solid #8884; border-radius: 6px; margin-bottom: 10px; overflow: hidden }
.jitgrad .file > b { display: block; padding: 4px 10px; background: #8882 }
.jitgrad .line { display: flex; gap: 10px; padding: 1px 10px; align-items: baseline }
.jitgrad .line code { white-space: pre-wrap; overflow-wrap: anywhere; flex: 1 }
.jitgrad .line > span { max-width: 32%; text-align: right }
.jitgrad .line i { font-style: normal; min-width: 2.2em; text-align: right; opacity: .5; font-size: 12px }
.jitgrad .gap { border-top: 1px dashed #8886 }
.jitgrad .stopped { background: #e5484d22 }
.jitgrad .stop { padding: 0 10px 3px 47px; color: #e5484d; font-size: 12.5px }
.jitgrad .number { display: inline-block; min-width: 1.1em; padding: 0 3px; margin-right: 2px;
  border-radius: 9px; text-align: center; font-size: 12px; color: #fff; background: hsl(var(--hue) 55% 42%) }
.jitgrad .step { border-left: 4px solid hsl(var(--hue) 55% 48%); background: hsl(var(--hue) 60% 50% / .1);
  border-radius: 6px; padding: 6px 10px; overflow-wrap: anywhere }
.jitgrad .loop { border: 1px dashed #888; border-radius: 6px; padding: 4px 8px 8px; margin: 4px 0 }
.jitgrad .why { margin-left: 18px; padding: 5px 10px; border-left: 2px solid #8886;
  font-size: 12.5px; opacity: .8 }
.jitgrad .slow { background: #f5a52433; border-radius: 6px; padding: 6px 10px; margin-top: 8px }
.jitgrad .time { float: right; font-variant-numeric: tabular-nums }
.jitgrad .timed { display: inline-block }
.jitgrad .timed small { margin-right: 6px }
.jitgrad .bar { height: 4px; margin: 3px 0; border-radius: 2px; background: hsl(var(--hue) 55% 48%) }
.jitgrad small { opacity: .75 }
"""


def _tag(name: str, inner: str, css: str = "") -> str:
    return f'<{name} class="{css}">{inner}</{name}>' if css else f"<{name}>{inner}</{name}>"


def _text(name: str, text: object, css: str = "") -> str:
    return _tag(name, html.escape(str(text)), css)


def _hue(number: int) -> str:
    return f'style="--hue: {(163 + 47 * number) % 360}"'


def _badge(number: int) -> str:
    return f'<span class="number" {_hue(number)}>{number}</span>'


def _folded(title: str, text: str) -> str:
    return _tag("details", _text("summary", title) + _text("pre", text))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _lines_of(sources: Sequence[Source]) -> str:
    numbers = sorted({source.line for source in sources})
    return f"line{'s' if len(numbers) > 1 else ''}\xa0{', '.join(map(str, numbers))}" if numbers else ""


def _types(arrays: Sequence[Array]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)


class _Page:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._plan = findings, findings.program.plan
        self._numbers = findings.numbers

    def _items(self, items: Sequence[object]) -> Iterator[str]:
        for item in items:
            if isinstance(item, Repeat):
                title = _text("small", f"{'' if item.exact else 'up to '}{_count(item.steps, 'step')} of")
                yield _tag("div", title + "".join(self._items(item.body)), "loop")
            elif isinstance(item, Nest):
                yield _tag("div", f"{html.escape(item.summary)} {_text('small', _lines_of(item.sources))}")

    def _step(self, step: Step) -> str:
        if isinstance(step, While):
            title = "repeated until it ends" if step.count is None else f"{_count(step.count, 'step')} of"
            return _tag("div", _text("small", title) + self._steps(step.body), "loop")
        if isinstance(step, LibraryCall):
            title = f"Library call: {step.invocation.routine.name}"
            types = html.escape(f"{_types(step.operands)} → {_types(step.results)}")
            details = _tag("div", f"{types} {_text('small', _lines_of(step.sources))}")
        else:
            title = "Kernel"
            details = "".join(self._items(step.items)) + _folded("Code", self._findings.program.code[step])
        if times := self._findings.times:
            part = share(times, step)
            bar = f'<div class="bar" style="width: {part:.1%}"></div>'
            details = _text("span", f"{duration(times[step])}, {part:.0%}", "time") + bar + details
        number = self._numbers[step]
        return f'<div class="step" {_hue(number)}>{_badge(number)} {_text("b", title)}{details}</div>'

    def _steps(self, steps: Sequence[Step]) -> str:
        parts = [self._step(step) for step in steps[:1]]
        for before, step in itertools.pairwise(steps):
            reason = f"not fused: {before.reason}" if isinstance(before, Kernel) and before.reason else ""
            parts += [_text("div", reason, "why"), self._step(step)]
        return "".join(parts)

    def _badges(self, steps: Iterable[Kernel | LibraryCall]) -> Iterator[str]:
        times = self._findings.times
        for step in sorted(steps, key=self._numbers.__getitem__):
            time = duration(times[step]) if times and share(times, step) >= _NOTABLE_SHARE else ""
            yield _tag("span", _badge(self._numbers[step]) + (time and _text("small", time)), "timed")

    def _listing(self) -> Iterator[str]:
        kernels, stops = defaultdict(set), defaultdict(list)
        for step in self._numbers:
            for source in step.sources:
                kernels[source].add(step)
        for stop in self._findings.stops:
            stops[stop.source].append(_text("div", f"gradient stopped by {stop.what}", "stop"))
        placed = sorted(source for source in {*kernels, *stops} if source is not None)
        for file, sources in itertools.groupby(placed, lambda source: source.file):
            marked = {source.line for source in sources}
            near = {line + offset for line in marked for offset in range(-_CONTEXT, _CONTEXT + 1)}
            shown = sorted(marked | {n for n in near if linecache.getline(file, n).strip()})
            rows = []
            for before, number in zip([shown[0], *shown], shown, strict=False):
                source = Source(file, number)
                badges = _tag("span", "".join(self._badges(kernels.get(source, ()))))
                code = _text("code", linecache.getline(file, number).rstrip() or "(no source text)")
                row = _tag("div", _text("i", number) + code + badges, "line") + "".join(stops.get(source, ()))
                rows.append(_tag("div", row, "stopped" * (source in stops) + " gap" * (number > before + 1)))
            yield _tag("div", _text("b", os.path.basename(file)) + "".join(rows), "file")
        yield from stops.get(None, ())

    def html(self) -> str:
        findings, kernels = self._findings, len(self._plan.kernels)
        counts = [_count(kernels, "kernel"), _count(len(self._numbers) - kernels, "library call")]
        scratch = _count(findings.scratch_bytes, "byte")
        summary = f"{' and '.join(counts)} on {findings.device}, {scratch} of scratch"
        summary += f", {duration(sum(findings.times.values()))}" if findings.times else ""
        slow = findings.slow_path
        source = _text("h4", "Source, and the steps that compute each line") + "".join(self._listing())
        steps = _text("h4", "Steps") + self._steps(self._plan.steps)
        parts = [
            _text("h3", findings.title),
            _text("div", summary),
            _text("div", f"Traced on every call. {slow}", "slow") if slow else "",
            _tag("div", _tag("div", source) + _tag("div", steps), "panes"),
            _text("h4", "Graphs"),
            _folded("As traced", findings.ir),
            _folded("With its derivatives", findings.adjoint_ir) if findings.adjoint_ir else "",
        ]
        return _tag("style", _STYLE) + _tag("div", "".join(parts), "jitgrad")


def fragment(findings: Findings) -> str:
    return _Page(findings).html()


def document(findings: Findings) -> str:
    head = '<meta charset="utf-8"><meta name="color-scheme" content="light dark">'
    head += '<meta name="viewport" content="width=device-width">' + _text("title", findings.title)
    body = f'<body style="margin: 24px">{fragment(findings)}</body>'
    return f'<!doctype html><html lang="en">{head}{body}</html>'
