"""The built-in tools, in sets: `files`, `search`, `edit`, `git` and `shell`."""

from outpost_temporal.harness.tools import _commands, _files

files = (_files.read_file, _commands.list_files)
search = (_commands.search,)
edit = (_files.write_file, _files.edit_file)
git = (_commands.git,)
shell = (_commands.shell,)

__all__ = ["edit", "files", "git", "search", "shell"]
