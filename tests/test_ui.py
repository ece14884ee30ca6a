"""A real run, as a browser shows it in the Temporal UI."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect

from outpost_temporal import Budget
from tests.rig.clis import CLAUDE
from tests.rig.rig import DONE, FIX, Rig, shell
from tests.rig.server import free_port, start_server
from tests.rig.waiting import status_when, until

CHROMIUM = shutil.which("chromium")
MARKUP = "` [link](http://127.0.0.1/x) <b>bold</b> **strong** ![image](x.png)"


pytestmark = pytest.mark.needs("temporal", "chromium")


@pytest.fixture
async def ui(tmp_path):
    port = free_port()
    workflows = f"http://127.0.0.1:{port + 1000}/namespaces/default/workflows"
    expect.set_options(timeout=30_000)
    async with (
        await start_server(ui=True, port=port) as server,
        Rig(server.client, tmp_path) as rig,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=CHROMIUM) as browser,
    ):
        yield SimpleNamespace(
            rig=rig,
            page=await browser.new_page(viewport={"width": 1400, "height": 1100}),
            address_of=lambda run: f"{workflows}/{run.id}/{run.handle.first_execution_run_id}",
        )


async def send_signal(page, name, argument):
    await page.get_by_role("button", name="More Actions").click()
    await page.get_by_role("menuitem", name="Send a Signal").click()
    dialog = page.get_by_role("dialog", name="Send a Signal")
    await dialog.get_by_role("button", name="Select a signal").click()
    await dialog.get_by_role("option", name=name, exact=True).click()
    await dialog.locator("[contenteditable=true]").fill(argument)
    await dialog.locator("[contenteditable=true]").blur()  # It then indents the JSON, which moves the button.
    await dialog.get_by_role("button", name="Submit").click()
    await expect(dialog).to_be_hidden()


async def test_the_ui_shows_steps_and_spend_keeps_markup_as_text_and_steers(ui):
    rig, page = ui.rig, ui.page
    await rig.serve()
    latch = rig.latch()
    script = [FIX[0], shell(f"echo '{MARKUP}'"), shell(latch.command), DONE]
    run = await rig.start(script, budget=Budget(usd=2))
    await latch.reached()
    url = ui.address_of(run)
    await page.goto(f"{url}/timeline")
    for summary in ("Step 1: ask the model", "read_file: calc.py", MARKUP):
        await expect(page.get_by_text(summary).first).to_be_visible()

    await send_signal(page, "steer", json.dumps(MARKUP))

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


@pytest.mark.needs("agents")
async def test_the_ui_shows_what_a_cli_did_and_the_very_signal_that_frees_it(ui):
    rig, page = ui.rig, ui.page
    asking = {"rules": [{"effect": "ask", "commands": ["touch second"]}], "default": "allow"}
    CLAUDE.spawn(rig, CLAUDE.table(rig, permissions=asking))
    script = [CLAUDE.shell("touch first"), CLAUDE.shell("touch second"), CLAUDE.shell("true"), DONE, DONE]
    run = await rig.start(script, budget=Budget(input=300, on_exhausted="pause"))
    await run.approve("no-such-approval")
    details = page.frame_locator("iframe").last.locator("body")

    async def do_as_it_says(phase, *texts):
        await status_when(run, phase=phase)
        await page.goto(f"{ui.address_of(run)}/user-metadata")
        for text in texts:
            await expect(details).to_contain_text(text)
        name, argument = re.search(r"send the signal (\w+) with ({.*?})", await details.inner_text()).groups()
        await page.goto(f"{ui.address_of(run)}/timeline")
        await send_signal(page, name, argument)

    await do_as_it_says(
        "awaiting_approval", "Before: Bash: touch first", "no-such-approval", "decision is needed"
    )
    await do_as_it_says("awaiting_budget", "The budget is spent")
    assert "second" in rig.repo.files((await run.result()).branch)
