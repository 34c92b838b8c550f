// Posts forms. A step that cannot be undone has a button with data-confirm, which Enter in a field never presses.

import { refresh } from "./live.js";
import { byId, enhance, GONE, request, say, showFitting } from "./page.js";

const complaint = (reply) => [reply.error, reply.hint].filter(Boolean).join("\n");

// Where files are the body, the other fields go in the address. A passphrase goes in a header, since browsers log addresses.
function contentOf(form, url) {
  const fields = Object.fromEntries(new FormData(form));
  const inputs = [...form.querySelectorAll("[type=file]")].filter((input) => input.files.length);
  if (!inputs.length) return { body: JSON.stringify(fields) };
  const query = url.searchParams;
  const { passphrase, ...others } = fields;
  for (const [name, value] of Object.entries({ ...others, filename: inputs[0].files[0].name })) query.set(name, value);
  // Several tables go end to end, each with its name and its size.
  for (const input of inputs.filter((input) => input.dataset.table)) {
    query.append("table", input.dataset.table);
    query.append("size", input.files[0].size);
  }
  const headers = passphrase ? { Passphrase: encodeURIComponent(passphrase) } : {};
  return { body: new Blob(inputs.map((input) => input.files[0])), headers };
}

async function send(form, address, count) {
  const url = new URL(address, location.href);
  if (count) url.searchParams.set("count", count);
  const call = await request("POST", url, form ? contentOf(form, url) : {});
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

const changed = (place) => place.dispatchEvent(new Event("input", { bubbles: true }));

// `control` is the form or one of its buttons, and says where markup in the reply goes.
async function post(form, url, control) {
  if (form.ariaBusy === "true") return;
  const output = form.querySelector("output");
  const { into, append, add } = control.dataset;
  const place = byId(into ?? append);
  form.ariaBusy = "true";
  say(output, "Working…", "busy");
  const reply = await send(add ? null : form, url, append && place.children.length);
  form.ariaBusy = "false";
  say(output, "", "");
  if (reply.error) return say(output, complaint(reply), "bad");
  if (reply.go) return location.assign(reply.go);
  if (reply.nodes) {
    place[append ? "append" : "replaceChildren"](...reply.nodes);
    enhance(place);
    if (add) place.lastElementChild.querySelector("input").focus();
    return changed(place);
  }
  if (reply.here || url === form.dataset.onFile) return say(output, reply.notice, "good");
  await refresh(form);
  byId("notice").textContent = reply.notice;
  byId("notice").focus();
}

// The dialog opens on its way back, so pressing Enter twice takes no step either.
function confirmed({ confirm, step }) {
  const dialog = byId("confirmation");
  byId("confirmation-question").textContent = confirm;
  byId("confirmation-step").textContent = step;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function press(button) {
  const { form, dataset } = button;
  if (dataset.answer) return byId("confirmation").close(dataset.answer);
  if (dataset.copy) return navigator.clipboard.writeText(byId(dataset.copy).value);
  if ("remove" in dataset) {
    const list = button.closest("fieldset").parentElement;
    button.closest("fieldset").remove();
    list.nextElementSibling.focus();
    return changed(list);
  }
  if (dataset.confirm && !(form.reportValidity() && (await confirmed(dataset)))) return;
  return post(form, dataset.add ?? dataset.post ?? form.dataset.post, button);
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

function checkFiles(form) {
  const chosen = [...form.querySelectorAll("[type=file]")].every((input) => input.files.length);
  if (chosen && form.dataset.onFile) post(form, form.dataset.onFile, form);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("button[type=button]")) press(target);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (!form.querySelector("[data-confirm]")) post(form, form.dataset.post, form);
});

document.addEventListener("input", ({ target }) => {
  const form = target.closest("form");
  if (form) showFitting(form);
  if (form?.dataset.preview) preview(form);
});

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

for (const form of document.querySelectorAll("[data-at-once]")) post(form, form.dataset.post, form);
for (const form of document.querySelectorAll("[data-preview]:has(#tables > *)")) preview(form);
