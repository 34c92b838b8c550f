"""Writes the chart's README.md, schema and list of roles, from the commented values: python -m deploy.chart_docs"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from cipherpool_core.registry import ROLES
from cipherpool_core.runtime.roles import GATEWAY

CHART = Path(__file__).parent / "helm/cipherpool"
INTRODUCTION = """# The Cipherpool chart

```sh
helm install cipherpool deploy/helm/cipherpool --set image=IMAGE
```

[Deployment](../../../docs/deployment.md) explains its use. This page is made from `values.yaml` by `make chart`.

| Value | Default | Meaning |
|---|---|---|
"""
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}


def _comments(text: str) -> Iterator[tuple[str, str]]:
    """Each key that has a `# --` comment, by its dotted path. Such a key is a leaf."""
    path: list[str] = []
    comment = ""
    for line in text.splitlines():
        if found := re.match(r" *# -- (.*)", line):
            comment = found[1]
        elif found := re.match(r"( *)([\w-]+):", line):
            path[len(found[1]) // 2 :] = [found[2]]
            if comment:
                yield ".".join(path), comment
            comment = ""


def _schema(value: Any, path: str, comments: Mapping[str, str]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _TYPES[type(value)]}
    if path not in comments:
        properties = {key: _schema(item, f"{path}.{key}".lstrip("."), comments) for key, item in value.items()}
        return {**schema, "additionalProperties": False, "properties": properties}
    if choices := re.search(r"One of: ([^.]*)", comments[path]):
        schema["enum"] = choices[1].split(", ")
    return {**schema, "minimum": 0 if path.endswith(".replicas") else 1} if type(value) is int else schema


def files() -> dict[Path, str]:
    text = (CHART / "values.yaml").read_text()
    values, comments = YAML(typ="safe").load(text), dict(_comments(text))
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", **_schema(values, "", comments)}
    server = schema["properties"]["defaults"]
    server["properties"]["role"] = {"enum": [GATEWAY, *ROLES]}
    schema["properties"]["servers"] |= {
        "propertyNames": {
            "pattern": "^[a-z]([a-z0-9-]*[a-z0-9])?$",
            "not": {"enum": ["postgres", "redis", "keys", "test"]},
        },
        "additionalProperties": {"$ref": "#/properties/defaults"},
    }
    schema["properties"]["agents"] |= {
        "propertyNames": {"pattern": "^[a-z]([a-z0-9-]*[a-z0-9])?$"},
        "additionalProperties": {"$ref": "#/properties/agentDefaults"},
    }
    schema["properties"]["global"] = {"type": "object"}  # Helm adds it to a subchart's values.
    rows = []
    for path, comment in comments.items():
        value = values
        for key in path.split("."):
            value = value[key]
        shown = json.dumps(value)
        rows.append(f"| `{path}` | {f'`{shown}`' if len(shown) < 50 else 'see values.yaml'} | {comment} |\n")
    return {
        CHART / "files/roles.txt": "".join(f"{role}\n" for role in (GATEWAY, *ROLES)),
        CHART / "README.md": INTRODUCTION + "".join(rows),
        CHART / "values.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for file, content in files().items():
        file.write_text(content)
