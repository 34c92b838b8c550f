"""What all figures share: their style, their labels, and how they are saved."""

import io
import threading
import warnings
from collections.abc import Callable
from xml.etree import ElementTree

import matplotlib
from matplotlib.figure import Figure

from cipherpool_core.text import printable

DASHES = ("solid", "dashed", "dashdot", "dotted")

_STYLE = {
    "text.parse_math": False,  # Names and categories come from other organisations, and stay text.
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_STYLED = threading.Lock()
"""Matplotlib's settings are global."""

_MOST_CHARACTERS = 40
_SVG = "http://www.w3.org/2000/svg"


def label(text: str) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"


def _without_styles(svg: bytes) -> bytes:
    """Turns each inline style into attributes, since a strict Content-Security-Policy blocks the former."""
    ElementTree.register_namespace("", _SVG)
    ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        element[:] = [child for child in element if child.tag not in (f"{{{_SVG}}}style", f"{{{_SVG}}}metadata")]
        for declaration in filter(None, element.attrib.pop("style", "").split(";")):
            name, _, value = declaration.partition(":")
            element.set(name.strip(), value.strip())
    root.set("stroke-linejoin", "round")
    return bytes(ElementTree.tostring(root, "utf-8"))


def saved(draw: Callable[[], Figure], form: str) -> bytes:
    """Draws a figure, and returns it as SVG or PNG."""
    with _STYLED, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # The first would quote a label.
        draw().savefig(content := io.BytesIO(), format=form, dpi=200)
    return _without_styles(content.getvalue()) if form == "svg" else content.getvalue()
