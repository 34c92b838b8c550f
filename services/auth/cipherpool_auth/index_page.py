"""The gateway's one page. It has no login, so it shows only what the gateway tells anyone."""

from html import escape

from fastapi.responses import HTMLResponse

from cipherpool_core.crypto.identity import Card
from cipherpool_core.release import RELEASE

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Cipherpool gateway</title>
<h1>Cipherpool gateway</h1>
<p>Run by {operator}, at version {version}. Its fingerprint is <code>{fingerprint}</code>.
<p>It relays sealed messages, and never has your key, your rows or your results. So the console runs on your own
machine. With an invite from this gateway's administrator, run:
<ol>
<li><code>cipherpool identity new</code>
<li><code>cipherpool login THIS_ADDRESS --invite CODE</code>
<li><code>cipherpool console</code>
</ol>
<p>For programs: <a href="openapi.json">the REST API</a>.
"""


def index_page(card: Card) -> HTMLResponse:
    facts = {"operator": card.operator, "version": RELEASE, "fingerprint": card.fingerprint}
    return HTMLResponse(_PAGE.format_map({name: escape(text) for name, text in facts.items()}), headers=_HEADERS)
