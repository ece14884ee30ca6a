"""Git LFS files in a test's repository, made without git-lfs."""

import hashlib

RULE = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def oid(content):
    return hashlib.sha256(content).hexdigest()


def pointer(content):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid(content)}\nsize {len(content)}\n"


def stored(git_folder, content):
    """Where git-lfs keeps this content."""
    name = oid(content)
    return git_folder / "lfs/objects" / name[:2] / name[2:4] / name


def commit_large(repo, files, *, keep=True):
    """Commit pointers to the contents. `keep` puts those in the repository's store."""
    for content in files.values() if keep else ():
        stored(repo.path / ".git", content).parent.mkdir(parents=True, exist_ok=True)
        stored(repo.path / ".git", content).write_bytes(content)
    return repo.commit({".gitattributes": RULE} | {name: pointer(content) for name, content in files.items()})
