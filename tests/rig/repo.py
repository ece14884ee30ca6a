import subprocess
from pathlib import Path

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\nassert add(2, 3) == 5\nprint('tests pass')\n"


class Repo:
    """A git repository, by default a new one whose only test fails."""

    def __init__(self, path, *, create=True):
        self.path = Path(path)
        if create:
            self.path.mkdir(parents=True)
            self.git("init", "-q", "-b", "main")
            self.commit({"calc.py": BROKEN, "test_calc.py": TEST, ".gitignore": "__pycache__/\n.env\n"})

    def git(self, *arguments, errors="strict"):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.path, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode(errors=errors)

    def commit(self, files, message="Add files"):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "-A")
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD").strip()

    def show(self, branch, path):
        return self.git("show", f"{branch}:{path}")

    def files(self, branch):
        return self.git("ls-tree", "-rz", "--name-only", branch).split("\0")[:-1]

    def branches(self):
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()

    def checkout_state(self):
        """All that a user would notice in their own checkout."""
        files = {
            path: path.read_bytes()
            for path in self.path.rglob("*")
            if path.is_file() and ".git" not in path.parts
        }
        return (
            files,
            self.git("status", "--porcelain=v2", "--branch"),
            (self.path / ".git/config").read_bytes(),
        )
