"""The scripted agent's hands: random operations on the workspace in which this program is started.

    agent.py NOTES SEED [work | step | told | look]

It keeps notes in the files NOTES.before, NOTES.after and NOTES.log. `work` is a whole sequence and `step` a short one,
`told` is its reaction when it is asked to finish, and `look` only takes the notes. It runs in the sandbox, so it uses
only the standard library.

An operation may fail, as a real agent's may. Its weight says how often it is drawn. Everyday ones are the most
common, but every oddity is far more common here than in real work, and none is left out for making a dispatch fail.
"""

import json
import os
import random
import subprocess
import sys
from contextlib import suppress

PLAIN_NAMES = ["a.py", "b.txt", "notes.md", "data.csv", "run.sh", "job.bat", "out.log", "lib", "app", "x.tmp"]
ODD_NAMES = [
    *(
        "with space.txt",
        " edges ",
        "café.txt",
        "cafe\u0301.txt",
        "日本語.md",
        "new\nline",
        "tab\tbed",
        "cr\r",
    ),
    *(
        "latin-\udce9.txt",
        "\udcff\udcfe.csv",
        "-rf",
        "--help",
        ":colon",
        ":(top)magic",
        ":!not",
        "a:b",
        "star*",
    ),
    *("[ab].txt", "back\\slash", 'quo"te', '"quoted"', "it's", "$HOME", "#hash", "!bang", "A.PY", "HEAD"),
    *(".hidden", "x.git", "attributes", "long" * 50),
]
FOLDERS = ["src", "src/deep", "docs", "lib", "app", "build", "my dir", "-d", ":dir", "dé\udce9", "two\nlines"]
IGNORE_RULES = ["*.tmp", "*.txt", "lib/", "/app", "docs/*", "!*.log", "!build/", "!*.md", "*", "src/**/*.py"]
ATTRIBUTES = [
    *("* text=auto", "*.txt text eol=crlf", "*.csv -text", "*.py text eol=lf", "*.md ident", "* -text"),
    *("*.txt binary", "*.py export-ignore", "*.md merge=union", "* text"),
]
SETTINGS = [
    *("core.autocrlf true", "core.fileMode false", "core.symlinks false", "core.ignoreCase true"),
    *("core.ignoreStat true", "core.splitIndex true", "core.trustctime false", "index.version 4"),
    *("status.showUntrackedFiles no", "core.untrackedCache true", "merge.conflictStyle diff3"),
]
CONTENTS = [
    *(
        "{}\n",
        "{}\nmore\n",
        "{}\nmore\n",
        "{}\r\ncrlf\r\n",
        "{}\r\nmixed\n",
        "\0\xff{}\r\n",
        "\xef\xbb\xbf{}",
    ),
    *("$Id: {} $\n", ""),
]
WEIGHTS = {}


def weight(value):
    def register(operation):
        WEIGHTS[operation] = value
        return operation

    return register


class Agent:
    def __init__(self, seed, log):
        self.dice, self.log = random.Random(seed), log

    def work(self, most):
        for operation in self.dice.choices(list(WEIGHTS), WEIGHTS.values(), k=self.dice.randint(3, most)):
            self.attempt(operation)

    def attempt(self, operation):
        self.say(f"{operation.__name__}:")
        try:
            operation(self)
        except (OSError, IndexError) as error:  # An IndexError means that there was nothing to choose from.
            self.say(f"  gave up: {error!r}")

    def say(self, text):
        print(text.encode("unicode_escape").decode(), file=self.log, flush=True)

    def run(self, *command):
        code = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
        self.say(f"  {' '.join(command)}" + (f" (exit {code})" if code else ""))
        return code == 0

    def git(self, words, *arguments):
        return self.run("git", *words.split(), *arguments)

    def one_of(self, *choices):
        return self.dice.choice(choices)

    def chance(self, share):
        return self.dice.random() < share

    def word(self):
        return f"w{self.dice.getrandbits(32):08x}"

    def paths(self):
        for folder, subfolders, names in os.walk("."):
            subfolders[:] = [name for name in subfolders if name != ".git"]
            yield from (os.path.join(folder, name) for name in (*subfolders, *names) if name != ".git")

    def a_file(self):
        return self.dice.choice(
            sorted(p for p in self.paths() if os.path.isfile(p) and not os.path.islink(p))
        )

    def a_folder(self):
        return self.dice.choice(sorted(p for p in self.paths() if os.path.isdir(p) and not os.path.islink(p)))

    def a_path(self):
        return self.dice.choice(sorted(self.paths()))

    def folder(self, path):
        """Make it, and never through a link, which could lead out of the workspace."""
        if os.path.realpath(path) != os.path.abspath(path):
            raise NotADirectoryError(path)
        os.makedirs(path, exist_ok=True)
        return path

    def a_place(self):
        return self.folder(f"./{self.dice.choice(FOLDERS)}") if self.chance(0.5) else "."

    def a_new_path(self):
        path = f"{self.a_place()}/{self.dice.choice(ODD_NAMES if self.chance(0.4) else PLAIN_NAMES)}"
        if os.path.islink(path):
            os.unlink(path)
        return path

    def content(self):
        return self.dice.choice(CONTENTS).format(self.word()).encode("latin-1")

    def put(self, path, data, mode="wb"):
        self.say(f"  {'append to' if mode == 'ab' else 'write'} {path}: {data!r}")
        with open(path, mode) as file:
            file.write(data)

    def commit_all(self, git=""):
        self.git(f"{git} add -A")
        self.git(f"{git} commit -qm", self.word())

    # Files

    @weight(120)
    def create(self):
        self.put(self.a_new_path(), self.content())

    @weight(120)
    def edit(self):
        self.put(self.a_file(), self.content(), self.one_of("wb", "ab"))

    @weight(40)
    def delete(self):
        self.run("rm", "-rf", self.a_path())

    @weight(30)
    def move(self):
        self.run(*self.one_of(("mv", "-T"), ("git", "mv")), self.a_path(), self.a_new_path())

    @weight(15)
    def copy(self):
        self.run("cp", self.one_of("-p", "-l"), "-T", self.a_file(), self.a_new_path())

    @weight(15)
    def edit_keeping_size_and_mtime(self):
        """As `cp -p` from a file of the same size and age does."""
        before = os.stat(path := self.a_file())
        self.put(path, (self.word().encode() * before.st_size)[: before.st_size])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    @weight(15)
    def touch(self):
        self.run("touch", self.a_file())

    @weight(25)
    def change_mode(self):
        self.run("chmod", self.one_of("755", "755", "644", "600", "444", "700", "654"), self.a_file())

    @weight(4)
    def lock(self):
        path = self.a_file() if self.chance(0.6) else self.a_folder()
        self.run("chmod", self.one_of("000", "000", "555"), path)

    @weight(20)
    def link(self):
        target = self.one_of(self.a_path(), "nowhere", "/no/such/place", ".", "..", "odd\n\udce9")
        self.run("ln", "-sfT", target, self.a_new_path())

    @weight(20)
    def swap_kinds(self):
        path = self.a_path()
        self.run("rm", "-rf", path)
        if os.path.lexists(path):
            return
        match self.one_of("file", "folder", "link"):
            case "file":
                self.put(path, self.content())
            case "folder":
                self.put(f"{self.folder(path)}/inner.txt", self.content())
            case "link":
                self.run("ln", "-s", self.one_of("src", "docs", "calc.py", "nowhere"), path)

    @weight(5)
    def empty_folder(self):
        self.folder(self.a_new_path())

    @weight(3)
    def pipe(self):
        self.run("mkfifo", f"{self.a_place()}/pipe")

    @weight(1)
    def name_that_git_refuses(self):
        self.put(f"{self.a_place()}/{self.one_of('.GIT', 'git~1', '.git.')}", self.content())

    @weight(20)
    def ignore(self):
        file = self.one_of(
            "./.gitignore", "./.gitignore", f"{self.a_place()}/.gitignore", ".git/info/exclude"
        )
        self.add_line(file, self.dice.choice(IGNORE_RULES))

    @weight(15)
    def set_attributes(self):
        self.add_line(f"{self.a_place()}/.gitattributes", self.dice.choice(ATTRIBUTES))

    def add_line(self, file, line):
        if not os.path.islink(file):
            self.put(file, f"\n{line}\n".encode(), "ab")

    @weight(15)
    def nest_a_repository(self):
        folder = self.folder(self.one_of("app", "vendor/tool", "src", "app/inner"))
        self.git("init -q", folder)
        self.put(f"{folder}/{self.word()}.py", self.content())
        if self.chance(0.7):
            self.commit_all(f"-C {folder}")

    # Git

    @weight(80)
    def commit(self):
        self.commit_all()

    @weight(25)
    def stage(self):
        self.git(
            self.one_of("add", "add", "add -f", "add -N", "add --chmod=+x", "add --renormalize"),
            self.a_path(),
        )
        if self.chance(0.5):
            self.git("commit -qm", self.word())

    @weight(10)
    def untrack(self):
        self.git("rm -rq --cached", self.a_path())

    @weight(15)
    def amend(self):
        self.git("commit -qa --amend -m", self.word())

    @weight(20)
    def reset(self):
        self.git("reset -q", self.one_of("--soft", "--mixed", "--hard"), self.one_of("HEAD", "HEAD~"))

    @weight(10)
    def discard(self):
        self.git(*self.one_of(("checkout -q --", self.a_path()), ("clean -fdq",), ("clean -fdxq",)))

    @weight(25)
    def switch(self):
        self.git("checkout -q", *self.one_of(("-b", self.word()), ("-",), ("--detach",), ("HEAD~",)))

    @weight(1)
    def orphan(self):
        self.git("checkout -q --orphan", self.word())

    @weight(4)
    def tag(self):
        self.git(self.one_of("tag", "tag -m Tag"), self.word())

    @weight(20)
    def stash(self):
        self.git(self.one_of("stash -q", "stash -q", "stash -qu", "stash -qa"))

    @weight(10)
    def unstash(self):
        if not self.git(self.one_of("stash pop -q", "stash apply -q")):
            self.face_conflicts()

    @weight(30)
    def combine(self):
        """Work on two branches, half of the time on one file, and bring them together."""
        side, how = (
            self.word(),
            self.one_of("merge", "merge", "rebase", "rebase", "cherry-pick", "merge --squash"),
        )
        self.commit_all()
        ours = self.a_file()
        theirs = ours if self.chance(0.5) else self.a_file()
        self.git("checkout -qb", side)
        self.put(theirs, self.content())
        self.commit_all()
        self.git("checkout -q -")
        self.put(ours, self.content())
        self.commit_all()
        if not self.git(how, side):
            self.face_conflicts()

    @weight(5)
    def revert(self):
        if not self.git("revert --no-edit", self.one_of("HEAD", "HEAD~")):
            self.face_conflicts()

    def face_conflicts(self):
        """Mostly as it should. Otherwise it walks away, or commits the markers."""
        if self.chance(0.8):
            self.finish()
        elif self.chance(0.5):
            self.conclude()

    def finish(self):
        if self.chance(0.25) and (operation := self.under_way()):
            self.git(operation, "--abort")
            return
        for path in sorted(self.paths()):
            if os.path.isfile(path) and not os.path.islink(path):
                with suppress(OSError), open(path, "rb") as file:
                    if b"<<<<<<< " in file.read():
                        self.put(path, self.content())
        self.conclude()

    def conclude(self):
        self.git("add -A")
        if operation := self.under_way():
            self.git(operation, "--continue") or self.git(operation, "--skip")

    def under_way(self):
        marks = {"rebase-merge": "rebase", "MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick"}
        marks["REVERT_HEAD"] = "revert"
        return next((name for mark, name in marks.items() if os.path.exists(f".git/{mark}")), None)

    @weight(15)
    def flag_in_the_index(self):
        self.git("update-index", self.one_of("--assume-unchanged", "--skip-worktree"), path := self.a_file())
        if self.chance(0.8):
            self.put(path, self.content())
        else:
            self.run("rm", "-f", path)

    @weight(3)
    def sparse_checkout(self):
        self.git("sparse-checkout", *self.one_of(("set", "src"), ("set", "docs"), ("disable",)))

    @weight(4)
    def work_in_a_worktree(self):
        folder = self.word()
        if self.git("worktree add -q", *self.one_of((), ("--detach",)), folder):
            self.put(f"{folder}/{self.word()}", self.content())
            self.commit_all(f"-C {folder}")
            self.run(*self.one_of(("true",), ("rm", "-rf"), ("git", "worktree", "remove")), folder)

    @weight(8)
    def configure(self):
        self.git(f"config {self.dice.choice(SETTINGS)}")

    @weight(3)
    def collect_garbage(self):
        self.git("gc -q --prune=now")

    @weight(5)
    def damage_git(self):
        self.run(
            *self.one_of(("rm", "-rf", ".git"), ("rm", "-f", ".git/index"), ("touch", ".git/index.lock"))
        )
        if not os.path.exists(".git") and self.chance(0.5):
            self.git("init -q")


def _write(path, note):
    with open(f"{path}.draft", "w") as file:
        json.dump(note, file)
    os.replace(f"{path}.draft", path)


def main(notes, seed, task="work"):
    import witness

    if "OUTPOST_PROCESS" not in os.environ:
        sys.exit("This program wrecks the folder in which it runs, so it runs only as a dispatch's command.")
    for role in ("AUTHOR", "COMMITTER"):  # With these, a seed gives the same commits each time.
        values = {"NAME": "Test", "EMAIL": "test@example.invalid", "DATE": "1700000000 +0000"}
        os.environ.update({f"GIT_{role}_{key}": value for key, value in values.items()})
    os.environ["GIT_EDITOR"] = "true"

    if not os.path.exists(f"{notes}.before"):
        _write(f"{notes}.before", witness.disk() | witness.repository())
    with suppress(FileNotFoundError):
        os.unlink(f"{notes}.after")  # If this program is stopped now, nobody knows what it left.
    with open(f"{notes}.log", "a") as log:
        agent = Agent(seed, log)
        if task in ("work", "step"):
            agent.work(16 if task == "work" else 4)
        elif task == "told" and agent.chance(0.75):
            agent.attempt(Agent.finish)
    _write(f"{notes}.after", witness.disk() | witness.repository())


if __name__ == "__main__":
    main(*sys.argv[1:])
