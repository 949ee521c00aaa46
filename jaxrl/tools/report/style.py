"""Writes the page's style sheet. It also picks out the combination that a reader points at, so no script is needed."""

from collections.abc import Iterable, Sequence

from jaxrl.tools.report.pooling import Combination

COLOURS = ("#2f6fdb", "#e8710a", "#1a9850", "#d6336c", "#8e5bd4", "#12a4b4", "#b59a00", "#9c5b3c", "#e377c2", "#6b8e23")

_SHEET = """
:root { color-scheme: light dark; --ink: #1c2128; --soft: #5d6672; --rule: #e4e7eb; --paper: #fff; --tint: #f2f5f9 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e3e7ec; --soft: #9aa4b0; --rule: #2d333b; --paper: #14181d; --tint: #20262e }
}
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1160px;
  margin: 0 auto; padding: 24px 20px 60px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 19px; margin: 36px 0 12px; padding-bottom: 4px; border-bottom: 2px solid var(--rule) }
h3, summary { font-size: 15px; font-weight: 600; margin: 22px 0 6px }
summary, label { cursor: pointer }
p { margin: 6px 0; max-width: 62em }
a { color: inherit }
nav, .legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 8px 0 }
.legend { position: sticky; top: 0; z-index: 2; background: var(--paper); padding: 6px 0; max-height: 20vh;
  overflow: auto }
.note { color: var(--soft); font-size: 13px }
.notice { border-left: 3px solid #e8a00a; background: var(--tint); padding: 6px 12px }
.charts { display: grid; gap: 10px 16px; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)) }
.charts.large { grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
.charts.four { grid-template-columns: repeat(auto-fill, minmax(min(260px, 100%), 1fr)) }
.beside { display: flex; flex-wrap: wrap; gap: 0 40px }
.ranks { max-width: 100% }
.ranks:has(h3:nth-of-type(5)) { max-height: 640px; overflow: auto }
.grow { flex: 1 1 340px }
.grow:has(figure + figure) { flex-basis: 640px }
.grow .charts { grid-template-columns: repeat(auto-fit, minmax(min(300px, 100%), 1fr)) }
.grow figure { max-width: 460px }
.beside p { width: 0; min-width: 100% }
figure { margin: 0; break-inside: avoid }
figcaption { font-size: 13px; font-weight: 600; margin-left: 10% }
text { font-size: 11px; fill: var(--soft); text-anchor: middle }
text.left { text-anchor: end }
path { fill: none; stroke-linecap: round; stroke-linejoin: round }
.rule { stroke: var(--rule) }
.trend { stroke: var(--soft); stroke-width: 4; opacity: .45 }
.s { --colour: #8c959f; --width: 3; --band: 0; --faint: .6 }
.complete { --colour: #2f6fdb; --faint: .85 }
.line { stroke: var(--colour); stroke-width: var(--width) }
.dot { stroke: var(--colour); stroke-width: calc(18px + 2px * var(--width)) }
.seeds { stroke: var(--colour); stroke-width: 15; opacity: .45 }
.band { fill: var(--colour); opacity: var(--band); pointer-events: none }
g.s { opacity: var(--shown, var(--faint)) }
.env:has(.s:hover, :checked) { --shown: .12 }
.swatch { display: inline-block; width: 16px; height: 4px; margin-right: 6px; vertical-align: middle;
  border-radius: 2px; background: var(--colour) }
input { margin: 0 8px 0 0; vertical-align: -2px }
.scroll { overflow: auto; max-height: 480px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 4px 12px; text-align: left; vertical-align: top; border-bottom: 1px solid var(--rule) }
th { position: sticky; top: 0; background: var(--tint); font-weight: 600 }
tbody tr:hover { background: var(--tint) }
.number { text-align: right; white-space: nowrap }
@media print { .scroll, .ranks { max-height: none !important } }
"""


def sheet(envs: Iterable[Sequence[Combination]]) -> str:
    """Returns the style sheet. `envs` has the combinations that each env's charts show, with the best first."""
    rules = [_SHEET]
    for combinations in envs:
        for place, combination in enumerate(combinations):
            own, colour = f".s{combination.number}", "var(--ink)"
            if place < len(COLOURS):
                colour = COLOURS[place]
                rules.append(f"{own} {{ --colour: {colour}; --width: 7; --band: .16; --faint: 1 }}")
            picked = f"--colour: {colour}; --width: 9; --band: .25; --shown: 1"
            rules.append(f".env:has({own}:hover, {own} :checked) {own} {{ {picked} }}")
    return "\n".join(rules)
