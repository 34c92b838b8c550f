// What the other modules share: requests, messages, and preparing markup that has just arrived.

export const byId = (id) => document.getElementById(id);
export const GONE = "The console does not answer. Is `cipherpool console` still running?";

// The browser parses an HTML reply itself, into an inert document. A timeout of 0 means none.
export function request(method, url, { body, headers = {}, timeout = 0 }) {
  return new Promise((resolve) => {
    const call = new XMLHttpRequest();
    call.open(method, url);
    call.timeout = timeout;
    call.setRequestHeader("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
    for (const [name, value] of Object.entries(headers)) call.setRequestHeader(name, value);
    call.onreadystatechange = () => {
      if (call.readyState !== call.HEADERS_RECEIVED) return;
      const type = call.getResponseHeader("Content-Type").split(";")[0];
      call.responseType = { "text/html": "document", "application/json": "json" }[type] ?? "blob";
    };
    call.onloadend = () => resolve(call);
    call.send(body);
  });
}

export function say(place, text, tone) {
  place.className = `message ${tone}`;
  place.textContent = text;
}

// Shows only the fields that apply to the type that is chosen in their part of the form.
export function showFitting(within) {
  for (const field of within.querySelectorAll("[data-for]")) {
    const type = field.parentElement.closest("[data-typed]").querySelector("[data-type]").value;
    field.hidden = !field.dataset.for.split(" ").includes(type);
  }
}

export function enhance(within) {
  for (const table of within.querySelectorAll("table.cards")) {
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const row of table.tBodies[0].rows) [...row.cells].forEach((cell, at) => (cell.dataset.label = names[at]));
  }
  for (const suggestion of within.querySelectorAll("[data-suggests]")) {
    const field = suggestion.form.elements.namedItem(suggestion.dataset.suggests);
    field.value ||= suggestion.value;
    suggestion.remove();
  }
  showFitting(within);
}
