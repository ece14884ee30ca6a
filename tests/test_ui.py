"""A real run, as a browser shows it in the Temporal UI."""

import json
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from outpost_temporal import Budget
from tests.rig.rig import DONE, FIX, Rig, shell
from tests.rig.server import free_port, start_server
from tests.rig.waiting import until

CHROMIUM = shutil.which("chromium")
MARKUP = "` [link](http://127.0.0.1/x) <b>bold</b> **strong** ![image](x.png)"


@pytest.mark.needs("temporal", "chromium")
async def test_the_ui_shows_steps_and_spend_keeps_markup_as_text_and_steers(tmp_path):
    port = free_port()
    expect.set_options(timeout=30_000)
    async with (
        await start_server(ui=True, port=port) as server,
        Rig(server.client, tmp_path) as rig,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=CHROMIUM) as browser,
    ):
        await rig.serve()
        latch = rig.latch()
        script = [FIX[0], shell(f"echo '{MARKUP}'"), shell(latch.command), DONE]
        run = await rig.start(script, budget=Budget(usd=2))
        await latch.reached()
        page = await browser.new_page(viewport={"width": 1400, "height": 1100})
        workflows = f"http://127.0.0.1:{port + 1000}/namespaces/default/workflows"
        url = f"{workflows}/{run.id}/{run.handle.first_execution_run_id}"
        await page.goto(f"{url}/timeline")
        for summary in ("Step 1: ask the model", "read_file: calc.py", MARKUP):
            await expect(page.get_by_text(summary).first).to_be_visible()

        await page.get_by_role("button", name="More Actions").click()
        await page.get_by_role("menuitem", name="Send a Signal").click()
        dialog = page.get_by_role("dialog", name="Send a Signal")
        await dialog.get_by_role("button", name="Select a signal").click()
        await dialog.get_by_role("option", name="steer").click()
        await dialog.locator("[contenteditable=true]").fill(json.dumps(MARKUP))
        await dialog.get_by_role("button", name="Submit").click()

        async def steered():
            status = await run.status()
            return status.steering and status

        status = await until(steered)
        await page.goto(f"{url}/user-metadata")
        details = page.frame_locator("iframe").last.locator("body")
        for text in ("running", f"${status.usage.usd:.4f}", "usd 2", MARKUP.removeprefix("`")):
            await expect(details).to_contain_text(text)
        await expect(details.locator("a, b, img, strong:text-is('strong')")).to_have_count(0)

        latch.open()
        await run.result()
        assert rig.last.prompts[-1] == MARKUP
