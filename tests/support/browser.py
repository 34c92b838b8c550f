"""A member's console in a real browser: Chromium, or the Firefox that $FIREFOX names.

With SCREENSHOTS=FOLDER, each page is saved there, wide and narrow.
"""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from playwright.sync_api import expect

from support import COMMAND
from support.manual import ROOT

MARKUP = "<img src=x onerror=alert(1)>"
AXE = ROOT / "clients/console/node_modules/axe-core/axe.min.js"
_QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
_AUDIT = """async () => (await axe.run(document, {preload: false, resultTypes: ["violations"]})).violations.map(
    (found) => `${found.id}: ${found.nodes.map((node) => node.target).join(", ")}`)"""
expect.set_options(timeout=40_000)


def launch(driver):
    if firefox := os.environ.get("FIREFOX"):
        return driver.firefox.launch(channel="moz-firefox", executable_path=shutil.which(firefox))
    return driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)


def texts_of(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


class Console:
    def __init__(self, running, browser, home):
        command = [COMMAND, "--home", home.path, "console", "--no-browser"]
        self.process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        running.callback(self.process.terminate)
        self.used, self.faults = self.link(), []
        self.page = page = running.enter_context(
            browser.new_context(viewport={"width": 1200, "height": 800})
        ).new_page()
        page.set_default_timeout(40_000)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("console", lambda note: "Failed to load" in note.text or self.faults.append(note.text))
        page.on("dialog", lambda box: self.faults.append(box.message))
        page.on("request", lambda call: self.used.split("/")[2] in call.url or self.faults.append(call.url))
        page.goto(self.used)
        self.root = "/".join(page.url.split("/")[:4]) + "/"

    def link(self):
        return self.process.stdout.readline().strip()

    def open(self, path=""):
        self.page.goto(self.root + path)
        return self.page

    def press(self, name, role="button"):
        """By keyboard alone. With no role, it presses the summary of a section that is folded away."""
        page = self.page
        target = (
            page.get_by_role(role, name=name, exact=True) if role else page.locator("summary", has_text=name)
        ).first
        expect(target).to_be_visible()
        page.bring_to_front()
        for _ in range(300):
            ahead = target.evaluate(
                "x => x === document.activeElement ? 0 : x.compareDocumentPosition(document.activeElement)"
            )
            if not ahead:
                return page.keyboard.press("Enter")
            page.keyboard.press("Shift+Tab" if ahead & 4 else "Tab")
        raise AssertionError(f"Tab never reaches {name}")

    def take(self, name, step):
        """Takes a final step: its own button, and then the one that names it in the confirmation."""
        self.press(name)
        self.press(step)

    def drop(self, label, file):
        self.page.get_by_label(label).set_input_files(file)

    def sees(self, text, where="main"):
        expect(self.page.locator(where)).to_contain_text(text, use_inner_text=True)

    def saved(self, name, role="link"):
        with self.page.expect_download() as download:
            self.press(name, role)
        return Path(download.value.path()).read_bytes()

    def table(self, selector):
        rows = self.page.locator(f"{selector} tbody tr")
        expect(rows.first).to_be_attached()
        return rows.evaluate_all("rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim()))")

    def figures(self):
        """Returns the texts of each figure, as the page has loaded it."""
        images = self.page.locator("img.drawn").all()
        narrow = "&narrow=true" * (self.page.viewport_size["width"] < 600)
        for image in images:
            expect(image).to_have_js_property("currentSrc", image.evaluate("image => image.src") + narrow)
            expect(image).to_have_js_property("complete", True)
            expect(image).not_to_have_js_property("naturalWidth", 0)
        return [texts_of(x.evaluate("async (image) => (await fetch(image.currentSrc)).text()")) for x in images]

    def look(self, name):
        """Checks the page at a phone's width in the dark, and at a desk's in the light."""
        if not self.page.evaluate("() => 'axe' in window"):
            self.page.evaluate(AXE.read_text())
        for width, scheme in ((380, "dark"), (1200, "light")):
            self.page.set_viewport_size({"width": width, "height": 800})
            self.page.emulate_media(color_scheme=scheme)
            self.figures()
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True, caret="initial")
            assert self.page.evaluate("() => document.documentElement.scrollWidth") <= width, name
            assert self.page.evaluate(_AUDIT) == [], (name, width)
        assert self.page.locator("main img:not(.drawn), main script").count() == 0
        assert not self.faults, self.faults
