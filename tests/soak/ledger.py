"""Commands that note what they did in a folder that the product knows nothing of."""

from tests.oracle.notes import Notes


class Ledger:
    def __init__(self, folder):
        self.folder = folder
        self.notes = Notes(folder)

    def command(self, job, number):
        note = f">> '{self.folder / job.name}'"
        work = f"echo {job.name} > work-{number}"
        parts = [
            f"echo began {number} {note}",
            f"sleep {job.dice.uniform(0, 1.2):.2f}",
            self.notes.command(job.name, f"{job.seed}/{number}", "step") if job.seed else work,
            f"echo wrote {number} {note}",
        ]
        if job.dice.random() < 0.4 and not job.seed:
            parts.append(f"git add -A && git commit -qm 'Work {number}'")
        if job.dice.random() < 0.2:
            parts.append("(nohup sleep 3600 >/dev/null 2>&1 &)")
        return " && ".join(parts)

    def read(self, job, verb):
        """The numbers of the commands that "began", or that "wrote" their file."""
        path = self.folder / job.name
        lines = path.read_text().splitlines() if path.exists() else []
        return [int(line.split()[1]) for line in lines if line.startswith(verb)]
