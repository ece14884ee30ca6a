"""The conformance suite for a sandbox."""

import asyncio
import random
import shutil
import tempfile
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from outpost_temporal.domain.errors import SandboxLost
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.files import remove_tree
from outpost_temporal.sandbox.listing import Listing
from outpost_temporal.sandbox.output import Completed, complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Sandbox, Site
from outpost_temporal.testing.rules import require

_GROWING = "while :; do echo >> grows; sleep 0.02; done"
_STUBBORN = (
    f"sh -c 'trap \"\" TERM; {_GROWING}' & nohup sh -c '{_GROWING}' & env -i /bin/sh -c '{_GROWING}' &"
)


async def check_sandbox(sandbox: Sandbox) -> None:
    """Run real processes in it, and raise `AssertionError` with the first rule that it breaks."""
    root = Path(tempfile.mkdtemp())
    (root / "lent").mkdir(mode=0o755)
    (root / "lent/object").write_text("lent")
    site = Site(f"check-{uuid.uuid4().hex[:12]}", root, (root / "lent",))
    processes = Processes(sandbox, site, orphan_s=60)
    try:
        await processes.install()
        for check in _CHECKS:
            try:
                await asyncio.wait_for(check(processes), 60)
            except TimeoutError:
                require(False, f"{check.__name__.strip('_')} must end within a minute")
        if processes.remote is None:
            await processes.stop()
    finally:
        await sandbox.close(site)
        await sandbox.close(site)
        await remove_tree(root)
    require(not root.exists(), "after close(), the worker must be able to delete every file")


async def _run(processes: Processes, launch: Launch, key: str | None = None) -> Completed:
    return await complete(processes[key or uuid.uuid4().hex], launch, Masker(), 10_000)


async def _streams(processes: Processes) -> None:
    done = await _run(
        processes, Launch('cat; printf %s "$VALUE" >&2; exit 3', {"VALUE": "a 'b'\n$c"}, "é".encode())
    )
    require(done == Completed(3, "é", "a 'b'\n$c"), f"streams, environment and status must be exact: {done}")


async def _folders(processes: Processes) -> None:
    if processes.remote:
        shutil.copytree(processes.site.borrowed[0], processes.site.objects)
        processes.folders.changed(processes.site.objects / "object")
    script = "git init -q && git status && mkdir -m 700 made ../home/made && cp ../objects/object ."
    done = await _run(processes, Launch(script))
    require(done.exit_code == 0, f"git must run, and the site's folders must be there: {done.stderr}")
    found = await processes.disk.read(["object"], lambda _path, file, _size: file.read())
    require(found == {"object": b"lent"}, "the worker must see the workspace's files")
    if processes.sandbox.isolated:
        done = await _run(
            processes, Launch("touch ../control/x || touch ../objects/x || test -e ../installed")
        )
        require(done.exit_code != 0, "control and objects must be read-only, and the rest of the root unseen")


async def _once(processes: Processes) -> None:
    await asyncio.gather(*(_run(processes, Launch("echo >> once"), "once") for _ in range(5)))
    require((await _run(processes, Launch("cat once"))).stdout == "\n", "racing starts must run once")


async def _detached(processes: Processes) -> None:
    await processes["held"].start(Launch("until [ -e go ]; do sleep 0.05; done; echo went"))
    await processes.sandbox.open(processes.site)
    await _run(processes, Launch("touch go"))
    done = await _run(processes, Launch("false"), "held")
    require(done.stdout == "went\n", "spawn() must not wait, and a second open() must keep what runs")


async def _stopping(processes: Processes) -> None:
    done = await _run(processes, Launch(f"{_STUBBORN} wait", deadline_s=1))
    sizes = (await _run(processes, Launch("wc -c < grows; sleep 0.3; wc -c < grows"))).stdout.split()
    require(done.stopped == "deadline" and sizes[0] == sizes[1], "a deadline must end the whole tree")


async def _live_input(processes: Processes) -> None:
    if processes.sandbox.live_input:
        await processes["live"].start(Launch("cat", live_input=True))
        for name, data in (("one", b"1"), ("two", b"2"), ("one", b"1"), ("end", b"")):
            processes["live"].send(name, data)
        done = await _run(processes, Launch("false"), "live")
        require(done.stdout == "12", "writes to stdin must arrive once and in order")


async def _listing(processes: Processes) -> None:
    script = "mkdir -p 'a b/é' && printf 1 >'a b/é/-x\ny' && ln -s 'a b' link && mkfifo pipe"
    await _run(processes, Launch(script))
    disk, listing, workspace = processes.disk, Listing(), processes.root / "workspace"
    await disk.scan(listing, [""])
    await disk.survey()
    is_exact = {"a b/é/-x\ny", "link"} <= listing.files.keys() and listing.special == ["pipe"]
    require(is_exact, f"a listing must be exact, which takes `find`, `xargs` and `stat`: {listing}")
    require(disk.resolve(workspace / "link/é") == workspace / "a b/é", "links must be seen")


async def _large_data(processes: Processes) -> None:
    data = random.Random(1).randbytes(9 * 2**20)
    await _run(processes, Launch("cat", stdin=data), "large")
    require(processes["large"].read("out", 0, 2 * len(data)) == data, "9 MiB must go in and come out intact")


async def _taking_over(processes: Processes) -> None:
    """It comes last, since `processes` then no longer holds a remote sandbox."""
    if processes.remote is None:
        return
    await processes["running"].start(
        Launch("echo begun; until [ -e taken ]; do sleep 0.05; done; echo ended")
    )
    await _run(processes, Launch("until [ -s ../output/running.out ]; do sleep 0.05; done"))
    (elsewhere := processes.site.root / "elsewhere").mkdir()
    second = Processes(processes.sandbox, Site(processes.site.name, elsewhere), orphan_s=60)
    await second.install(epoch=1)
    await _run(second, Launch("touch taken"))
    done = await _run(second, Launch("false"), "running")
    require(
        done.stdout == "begun\nended\n", "open() on another host must find the sandbox by the site's name"
    )
    await second.uninstall()
    try:
        await _run(second, Launch("true"))
    except SandboxLost:
        return
    require(False, "after close(), execute() must raise SandboxGone")


_CHECKS: tuple[Callable[[Processes], Awaitable[None]], ...] = (
    _streams,
    _folders,
    _once,
    _detached,
    _stopping,
    _live_input,
    _listing,
    _large_data,
    _taking_over,
)
