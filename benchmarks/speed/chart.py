"""python -m benchmarks.speed.chart draws docs/speed.svg from the first table of docs/speed.md."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
COLOURS = {
    "lazy.compile": "#1f5fbf",
    "lazy": "#7fb0f0",
    "jax.jit": "#6aa56a",
    "torch.compile": "#e0803a",
    "eager": "#999",
}
LEFT, WIDTH, BAR = 190, 420, 13


def rows():
    """Each work, with the milliseconds of each runner."""
    table = next(block for block in (DOCS / "speed.md").read_text().split("\n\n") if block.startswith("|"))
    names, _, *lines = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in table.splitlines())
    return [(work, {name: float(time) for name, time in zip(names[1:], times) if time}) for work, *times in lines]


def main():
    shapes, y = [], 10
    for work, times in rows():
        shapes.append(f'<text x="8" y="{y + BAR - 3}" font-weight="bold">{escape(work)}</text>')
        for runner, colour in (item for item in COLOURS.items() if item[0] in times):
            length = WIDTH * times[runner] / max(times.values())
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR - 2}" fill="{colour}"/>')
            shapes.append(f'<text x="{LEFT + length + 5:.0f}" y="{y + BAR - 3}">{runner} {times[runner]:g} ms</text>')
            y += BAR
        y += BAR
    size = f'width="{LEFT + WIDTH + 150}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    (DOCS / "speed.svg").write_text("\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
