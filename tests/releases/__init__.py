"""What each release wrote, which every later one must open. Never edit or record again a file in its folder.

At a release's commit, run both recorders. Each writes to the folder of the installed version:

    python -m tests.releases.record         # histories.json.gz and state.tar.gz
    python -m tests.releases.record_waits   # waits.json.gz

To add a fixture to 0.1.0, run a new recorder with the command line that `tests.rig.release.module` returns.
"""
