"""The commits from which the agent starts. Each has all that the one before has."""

from tests.oracle.judge import BASE_IGNORES

BASES = ("plain", "odd", "converted")


def add_bases(repo):
    """Make a branch for each, and leave the repository's checkout as it was."""
    repo.git("checkout", "-qb", "plain")
    repo.commit({"kept.log": "tracked, though a rule matches it\n", "build/kept.txt": "likewise\n"})
    repo.commit(
        {
            ".gitignore": "".join(f"{rule}\n" for rule in BASE_IGNORES),
            "src/a.py": "a = 1\n",
            "src/deep/b.txt": "one\ntwo\n",
            "docs/notes.md": "$Id$\n",
        }
    )

    repo.git("checkout", "-qb", "odd")
    (repo.path / "run.sh").touch(0o755)
    (repo.path / "to-file").symlink_to("calc.py")
    (repo.path / "to-folder").symlink_to("src")
    names = ("my dir/café.txt", "new\nline", "latin-\udce9.txt", "-rf", ":colon", "star*")
    repo.commit({name: f"file {number}\n" for number, name in enumerate(names)})

    repo.git("checkout", "-qb", "converted")
    repo.commit({"data.csv": "a,b\r\n1,2\r\n", "dos.txt": "dos\r\n", "job.bat": "echo\n"})
    (repo.path / ".gitattributes").write_text("* text=auto\n*.csv text eol=lf\n*.bat eol=crlf\n*.md ident\n")
    repo.git(
        "add", ".gitattributes"
    )  # Alone, so that the CRLF blobs stay as they are, against their attributes.
    repo.git("commit", "-qm", "Add attributes")
    repo.git("checkout", "-qf", "main")
