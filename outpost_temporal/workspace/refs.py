"""The branches and tags that a clone begins with."""

import os

from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.source import Base, Source

_HEADS, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


async def ref_files(source: Source, base: Base) -> dict[str, bytes]:
    """The files of a git folder that give it the source's refs, by their paths in it.

    Each branch is there both as `main` and as `origin/main`. The second is the source's own `origin/main` only if
    that is ahead, so that it is never older than a base which was taken from either.
    """
    listing = await source.git(
        "for-each-ref",
        "--format=%(refname) %(objectname) %(symref) %(upstream) %(upstream:trackshort)",
        *("refs/heads", "refs/tags", "refs/remotes"),
    )
    entries = [entry.split(" ") for entry in listing.split("\n") if entry]
    refs = {ref: commit for ref, commit, symbolic, *_ in entries if not symbolic}
    for ref, commit, _, upstream, tracking in entries:
        if ref.startswith(_HEADS):
            remote = _ORIGIN + ref.removeprefix(_HEADS)
            if (upstream, tracking) != (remote, "<"):
                refs[remote] = commit
    refs.pop(f"{_ORIGIN}HEAD", None)
    default = await _default_branch(source, refs)
    packed = "".join(f"{commit} {ref}\n" for ref, commit in sorted(refs.items()))
    return {
        "packed-refs": os.fsencode(packed),
        f"{_ORIGIN}HEAD": os.fsencode(f"ref: {default}\n" if default else f"{base.commit}\n"),
    }


async def _default_branch(source: Source, refs: dict[str, str]) -> str | None:
    """The ref for `origin/HEAD` to name: the remote's default branch, a usual one, or the one checked out."""
    known = await ask_git(source.path, "symbolic-ref", "--quiet", f"{_ORIGIN}HEAD")
    for ref in (known, f"{_ORIGIN}main", f"{_ORIGIN}master"):
        if ref in refs:
            return ref
    current = await ask_git(source.path, "symbolic-ref", "--quiet", "HEAD") or ""
    ref = _ORIGIN + current.removeprefix(_HEADS)
    return ref if ref in refs else None
