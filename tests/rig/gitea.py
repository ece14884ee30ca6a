"""A real Gitea on loopback, with Git LFS."""

import json
import os
import secrets
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.rig import needs
from tests.rig.server import free_port

BIN = needs.TOOLS / "gitea/bin"
_CONFIG = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[repository]
ENABLE_PUSH_CREATE_USER = true
DEFAULT_PUSH_CREATE_PRIVATE = true
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    """Has one user. A push to `url(name)` makes a private repository, which only `token` opens."""

    def __init__(self, folder):
        self._folder = folder
        self._port = free_port()
        self.token = None
        self.api_url = f"http://127.0.0.1:{self._port}/api/v1"
        (folder / "app.ini").write_text(_CONFIG.format(port=self._port))

    def url(self, name):
        return f"http://127.0.0.1:{self._port}/dev/{name}.git"

    @property
    def credential_helper(self):
        return f"!f() {{ echo username=dev; echo password={self.token}; }}; f"

    def git(self, folder, *arguments):
        """Git as a developer runs it, with the real git-lfs."""
        settings = {
            "user.name": "Test",
            "user.email": "test@example.invalid",
            "filter.lfs.process": "git-lfs filter-process",
            "filter.lfs.required": "true",
            "lfs.locksVerify": "false",
            "credential.helper": self.credential_helper,
        }
        options = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        environment = {"PATH": f"{os.environ['PATH']}:{BIN}", "HOME": str(self._folder)}
        done = subprocess.run(["git", *options, *arguments], cwd=folder, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def _start(self, *arguments, **options):
        plain_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        command = [*plain_user, BIN / "gitea", "-w", self._folder, "-c", self._folder / "app.ini", *arguments]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._folder), "USER": "gitea"}
        return subprocess.Popen(command, env=environment, **options)

    def add_user(self, name):
        """Returns the user's token."""
        process = self._start(
            *("admin", "user", "create", f"--username={name}", f"--email={name}@example.invalid"),
            *(f"--password={secrets.token_hex(12)}", "--must-change-password=false"),
            *("--access-token", "--access-token-scopes=all"),
            stdout=subprocess.PIPE,
            text=True,
        )
        output = process.communicate()[0]
        (token,) = (word for word in output.split() if len(word) == 40)
        return token

    def _is_up(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self._port}/api/healthz") as answer:
            return json.load(answer)["status"] == "pass"
        return False


@contextmanager
def gitea_server(folder):
    needs.require("gitea")
    gitea = Gitea(folder)
    with (folder / "log.txt").open("wb") as log, gitea._start("web", stdout=log, stderr=log) as process:
        try:
            while not gitea._is_up():
                assert process.poll() is None, (folder / "log.txt").read_text()[-2000:]
                time.sleep(0.1)
            gitea.token = gitea.add_user("dev")
            yield gitea
        finally:
            process.kill()
