// Keeps the regions with data-live up to date, and says so when it cannot.

import { byId, enhance, GONE, request } from "./page.js";

const PAUSE = 2000;
const PATIENCE = 15_000;
const drawn = new WeakMap(); // Each live region's markup, as the server last sent it.
for (const region of document.querySelectorAll("[data-live]")) drawn.set(region, region.innerHTML);

function redraw(region, fresh) {
  const places = () => [...region.querySelectorAll("a, button, summary")];
  const focused = places().find((place) => place === document.activeElement);
  drawn.set(region, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  enhance(region);
  if (focused) places().find((place) => place.outerHTML === focused.outerHTML)?.focus({ preventScroll: true });
}

// A region is left alone while someone types in it or confirms a step, unless it holds the form that has just been sent.
export async function refresh(sent) {
  const call = await request("GET", location.href, { timeout: PATIENCE });
  const current = call.status === 200;
  const silence = `${GONE} If it is, the gateway is not answering.`;
  const failure = call.response?.getElementById?.("failure")?.textContent ?? silence;
  byId("offline").textContent = current ? "" : `This page is out of date. ${failure}`;
  for (const region of document.querySelectorAll("[data-perishable]")) region.hidden = !current;
  for (const region of current && !byId("confirmation").open ? document.querySelectorAll("[data-live]") : []) {
    const fresh = call.response.getElementById(region.id);
    const typing = region.contains(document.activeElement) && document.activeElement.matches("input, textarea");
    if (fresh && fresh.innerHTML !== drawn.get(region) && !(typing && !region.contains(sent ?? null))) redraw(region, fresh);
  }
}

export async function follow() {
  while (document.querySelector('[data-live=""]')) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
    if (!document.hidden) await refresh();
  }
}
