// Pages come whole from the server, which escapes all text. This posts their forms, and keeps them up to date.
// It never turns a string into markup: the Content-Security-Policy would not let it.

const byId = (id) => document.getElementById(id);
const GONE = "The console does not answer. Is `cipherpool console` still running?";
const drawn = new WeakMap(); // Each live region's markup, as the server last sent it.

// The browser parses an HTML reply itself, into an inert document.
function request(method, url, body) {
  return new Promise((resolve) => {
    const call = new XMLHttpRequest();
    call.open(method, url);
    call.setRequestHeader("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
    call.onreadystatechange = () => {
      if (call.readyState !== call.HEADERS_RECEIVED) return;
      const type = call.getResponseHeader("Content-Type").split(";")[0];
      call.responseType = { "text/html": "document", "application/json": "json" }[type] ?? "blob";
    };
    call.onloadend = () => resolve(call);
    call.send(body);
  });
}

function say(place, text, tone) {
  place.className = `message ${tone}`;
  place.textContent = text;
}

const complaint = (reply) => [reply.error, reply.hint].filter(Boolean).join("\n");

function label(within) {
  for (const table of within.querySelectorAll("table.cards")) {
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const row of table.tBodies[0].rows) [...row.cells].forEach((cell, at) => (cell.dataset.label = names[at]));
  }
}

function contentOf(form, url) {
  const fields = Object.fromEntries(new FormData(form));
  const inputs = [...form.querySelectorAll("[type=file]")].filter((input) => input.files.length);
  if (!inputs.length) return [url, JSON.stringify(fields)];
  // Several tables go end to end, each with its name and its size.
  const query = new URLSearchParams({ ...fields, filename: inputs[0].files[0].name });
  for (const input of inputs.filter((input) => input.dataset.table)) {
    query.append("table", input.dataset.table);
    query.append("size", input.files[0].size);
  }
  return [`${url}?${query}`, new Blob(inputs.map((input) => input.files[0]))];
}

async function send(form, url) {
  const call = await request("POST", ...contentOf(form, url));
  if (call.responseType === "document") return { nodes: call.response.body.childNodes };
  const name = /filename="(.*)"/.exec(call.getResponseHeader("Content-Disposition"))?.[1];
  if (name) {
    const href = URL.createObjectURL(call.response);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return { notice: call.getResponseHeader("Notice") ?? `Saved ${name}.`, here: true };
  }
  return (call.responseType === "json" && call.response) || { error: GONE };
}

async function post(form, url) {
  if (form.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const output = form.querySelector("output");
  const into = byId(form.dataset.into);
  form.ariaBusy = "true";
  say(output, "Working…", "busy");
  const reply = await send(form, url);
  form.ariaBusy = "false";
  say(output, "", "");
  if (reply.error) return say(output, complaint(reply), "bad");
  if (reply.go) return location.assign(reply.go);
  if (into) {
    into.replaceChildren(...reply.nodes);
    return into.dispatchEvent(new Event("input", { bubbles: true }));
  }
  if (reply.here || url === form.dataset.onFile) return say(output, reply.notice, "good");
  await refresh(form);
  byId("notice").textContent = reply.notice;
  byId("notice").focus();
}

// A region that someone is typing in is left alone, unless it holds the form that has just been sent.
async function refresh(sent) {
  const call = await request("GET", location.href);
  const failure = call.response?.getElementById?.("failure")?.textContent ?? GONE;
  byId("offline").textContent = call.status === 200 ? "" : `This page is out of date. ${failure}`;
  for (const region of call.status === 200 ? document.querySelectorAll("[data-live]") : []) {
    const fresh = call.response.getElementById(region.id);
    const typing = region.contains(document.activeElement) && document.activeElement.matches("input, textarea");
    if (!fresh || fresh.innerHTML === drawn.get(region) || (typing && !region.contains(sent ?? null))) continue;
    const places = () => [...region.querySelectorAll("a, button, summary")];
    const focused = places().find((place) => place === document.activeElement);
    drawn.set(region, fresh.innerHTML);
    region.replaceChildren(...fresh.childNodes);
    label(region);
    if (focused) places().find((place) => place.outerHTML === focused.outerHTML)?.focus({ preventScroll: true });
  }
}

async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, 2000);
}

let typed = 0;
async function preview(form) {
  const latest = ++typed;
  await new Promise((resolve) => setTimeout(resolve, 300));
  const reply = latest === typed && (await send(form, form.dataset.preview));
  if (latest !== typed) return;
  const problem = document.createElement("p");
  say(problem, complaint(reply), "bad");
  byId("preview").replaceChildren(...(reply.nodes ?? [problem]));
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  post(event.target, event.submitter?.dataset.post ?? event.target.dataset.post);
});

document.addEventListener("input", ({ target }) => {
  const form = target.closest("form");
  if (form?.dataset.preview) preview(form);
});

function checkFiles(form) {
  if ([...form.querySelectorAll("[type=file]")].every((input) => input.files.length)) post(form, form.dataset.onFile);
}

document.addEventListener("change", ({ target }) => {
  if (target.files?.length) checkFiles(target.form);
});

// A file that misses its mark must not make the browser leave the page.
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  const input = (event.target.closest?.(".drop") ?? document).querySelector("[type=file]");
  if (!input) return;
  if (event.dataTransfer.files.length > 1) return say(input.form.querySelector("output"), "Drop one file.", "bad");
  input.files = event.dataTransfer.files;
  checkFiles(input.form);
});

for (const region of document.querySelectorAll("[data-live]")) drawn.set(region, region.innerHTML);
for (const form of document.querySelectorAll("[data-at-once]")) post(form, form.dataset.post);
label(document);
if (document.querySelector('[data-live=""]')) setTimeout(follow, 2000);
