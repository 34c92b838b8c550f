"""Lays out a dashboard's panels, and renders them as Grafana's JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
COLUMNS = 24


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    unit: str
    queries: Mapping[str, str]
    """By legend."""
    stat: bool = False
    colours: tuple[str, float, str] | None = None
    """The colour below a threshold, the threshold, and the colour from there on."""


@dataclass(frozen=True)
class Dashboard:
    title: str
    description: str
    rows: Sequence[Sequence[Panel]]


def _panel(panel: Panel) -> dict[str, Any]:
    defaults: dict[str, Any] = {"unit": panel.unit, "min": 0}
    options: dict[str, Any] = {"legend": {"showLegend": True, "placement": "bottom"}, "tooltip": {"mode": "multi"}}
    if panel.stat:
        options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "colorMode": "value" if panel.colours else "none"}
    if panel.colours:
        below, threshold, above = panel.colours
        levels = [{"color": below, "value": None}, {"color": above, "value": threshold}]
        defaults["thresholds"] = {"mode": "absolute", "steps": levels}
    return {
        "type": "stat" if panel.stat else "timeseries",
        "title": panel.title,
        "description": panel.description,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
        "targets": [
            {"refId": chr(ord("A") + at), "expr": query}
            | ({"instant": True, "range": False} if panel.stat else {"legendFormat": legend})
            for at, (legend, query) in enumerate(panel.queries.items())
        ],
    }


def _laid_out(rows: Sequence[Sequence[Panel]]) -> Iterator[dict[str, Any]]:
    """A row's panels share its width."""
    top = 0
    for row in rows:
        height = 4 if row[0].stat else 8
        edges = [COLUMNS * at // len(row) for at in range(len(row) + 1)]
        for panel, left, right in zip(row, edges, edges[1:], strict=False):
            yield _panel(panel) | {"gridPos": {"x": left, "y": top, "w": right - left, "h": height}}
        top += height


def _variable(label: str, series: str) -> dict[str, Any]:
    return {
        "type": "query",
        "name": label,
        "label": label.title(),
        "datasource": SOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # When the time range changes.
        "sort": 1,
    }


def _model(name: str, dashboard: Dashboard) -> dict[str, Any]:
    every = {"multi": True, "includeAll": True, "current": {"text": "All", "value": "$__all"}}
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        _variable("namespace", "cipherpool_info"),
        _variable("server", 'cipherpool_info{namespace="$namespace"}') | every,
    ]
    return {
        "uid": f"cipherpool-{name}",
        "title": f"Cipherpool / {dashboard.title}",
        "description": dashboard.description,
        "tags": ["cipherpool"],
        "schemaVersion": 39,
        "time": {"from": "now-1h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "links": [{"type": "dashboards", "tags": ["cipherpool"], "includeVars": True, "keepTime": True}],
        "templating": {"list": variables},
        "panels": [{"id": number} | panel for number, panel in enumerate(_laid_out(dashboard.rows), 1)],
    }


def _json(value: object, indent: str = "") -> str:
    """Whatever is short stays on one line."""
    line, inner = json.dumps(value), indent + "  "
    if len(indent + line) > 110 and isinstance(value, dict):
        entries = (f"{inner}{json.dumps(key)}: {_json(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    if len(indent + line) > 110 and isinstance(value, list):
        return "[\n" + ",\n".join(inner + _json(item, inner) for item in value) + f"\n{indent}]"
    return line


def render(name: str, dashboard: Dashboard) -> str:
    return _json(_model(name, dashboard)) + "\n"
