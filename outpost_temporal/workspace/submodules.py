"""A workspace's submodules."""


class Submodules:
    async def published_commit(self, path: str, staged: str | None) -> str | None:
        """The commit for the link to a submodule whose files or link the agent has changed.

        It must have exactly the files that are on disk, and be on the submodule's remote. None if there is no such
        commit, which is always so while submodules are not fetched. `staged` is the link in the agent's index.
        """
        return None
