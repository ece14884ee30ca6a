"""The built-in tools, in sets: `files`, `search`, `edit`, `git`, `shell`, `plan` and `ask`."""

from outpost_temporal.harness.tools import _ask, _editing, _finding, _git, _plan, _reading, _shell

files = (_reading.read_file, _finding.list_files)
search = (_finding.search,)
edit = (_editing.write_file, _editing.edit_file)
git = (_git.git,)
shell = (_shell.shell,)
plan = (_plan.update_plan,)
ask = (_ask.ask_user,)

__all__ = ["ask", "edit", "files", "git", "plan", "search", "shell"]
