"""An npm registry on loopback, for the real `npm` to fetch from."""

import base64
import hashlib
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class NpmRegistry:
    """Set `status` to have every request answered with that. `downloads` counts the archives that were served."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.status, self.downloads = folder, 200, 0
        self._versions = {}
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry._answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self.folder)

    @property
    def environment(self):
        """Variables that point npm here, and away from the machine's own settings and cache."""
        return {
            "npm_config_registry": self.url,
            "npm_config_noproxy": "127.0.0.1",
            "npm_config_cache": str(self.folder / "cache"),
            "npm_config_userconfig": str(self.folder / "userconfig"),
            "npm_config_globalconfig": str(self.folder / "globalconfig"),
        }

    def publish(self, package):
        """Offer a package's folder, under the name and version in its `package.json`."""
        manifest = json.loads((package / "package.json").read_text())
        name, version = manifest["name"], manifest["version"]
        archive = self.folder / f"{name.replace('/', '-')}-{version}.tgz"
        with tarfile.open(archive, "w:gz", compresslevel=0, dereference=True) as tar:
            tar.add(package, "package")
        with archive.open("rb") as file:
            digest = base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
        dist = {"tarball": f"{self.url}/-/{archive.name}", "integrity": f"sha512-{digest}"}
        self._versions.setdefault(name, {})[version] = manifest | {"dist": dist}

    def _answer(self, request):
        name = unquote(request.path[1:])
        if self.status != 200:
            request.send_error(self.status)
        elif name.startswith("-/"):
            self.downloads += 1
            request.send_response(200)
            request.end_headers()
            with (self.folder / name[2:]).open("rb") as file:
                shutil.copyfileobj(file, request.wfile)
        elif name in self._versions:
            request.send_response(200)
            request.send_header("content-type", "application/json")
            request.end_headers()
            request.wfile.write(json.dumps({"name": name, "versions": self._versions[name]}).encode())
        else:
            request.send_error(404)
