"""A folder that sandboxes share with the test, and the product knows nothing of: the agent's program and its notes."""

import json
import shlex
import shutil
from pathlib import Path


class Notes:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        for name in ("agent.py", "witness.py"):
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
            (folder / name).chmod(0o644)

    @property
    def mount(self):
        return {"source": str(self.folder), "target": str(self.folder)}

    def command(self, name, seed, *words):
        program, notes = str(self.folder / "agent.py"), str(self.folder / name)
        return shlex.join(["python3", "-BS", "-Xutf8", program, notes, seed, *words])

    def read(self, name, moment):
        """What the witness saw "before" or "after". None if the agent was stopped before it had noted that."""
        path = self.folder / f"{name}.{moment}"
        return json.loads(path.read_text()) if path.exists() else None

    def log(self, name):
        return self.folder / f"{name}.log"
