"""Redraws docs/images/page.png. Run it with PYTHONPATH=tests."""

import io
import tempfile
from pathlib import Path

from browser import CHROMIUM
from PIL import Image
from playwright.sync_api import sync_playwright
from ui_server import DEADLINE_S, UiServer

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, UiServer(Path(folder)) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1360, "height": 862})
        page.goto(server.address)
        page.get_by_role("link", name="Training an image classifier").click()
        page.wait_for_selector("#work[data-state=current]", timeout=DEADLINE_S * 1000)
        page.mouse.move(0, 0)
        picture = Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(
        Path(__file__).parents[3] / "docs/images/page.png", optimize=True
    )
