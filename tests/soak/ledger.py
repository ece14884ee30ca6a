"""Commands that note what they did in a folder that the product knows nothing of."""


class Ledger:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        folder.chmod(0o777)

    def command(self, job, number):
        note = f">> '{self.folder / job.name}'"
        parts = [
            f"echo began {number} {note}",
            f"sleep {job.dice.uniform(0, 1.2):.2f}",
            f"echo {job.name} > work-{number}",
            f"echo wrote {number} {note}",
        ]
        if job.dice.random() < 0.4:
            parts.append(f"git add -A && git commit -qm 'Work {number}'")
        if job.dice.random() < 0.2:
            parts.append("(nohup sleep 3600 >/dev/null 2>&1 &)")
        return " && ".join(parts)

    def read(self, job, verb):
        """The numbers of the commands that "began", or that "wrote" their file."""
        path = self.folder / job.name
        lines = path.read_text().splitlines() if path.exists() else []
        return [int(line.split()[1]) for line in lines if line.startswith(verb)]
