"""Completing an id at the shell. It reads the checkout's branches, since to ask a server would take too long."""


def dispatch_ids(incomplete: str) -> list[str]:
    import subprocess

    listing = ["git", "for-each-ref", "--format=%(refname:strip=3)", "refs/heads/outpost/"]
    try:
        found = subprocess.run(listing, capture_output=True, text=True, errors="replace", check=False)
    except OSError:
        return []
    return [name for name in found.stdout.split() if name.startswith(incomplete)]
