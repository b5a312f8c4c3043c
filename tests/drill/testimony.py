"""What the programs themselves have written down, on storage that no fault touches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    job: int
    task: int
    attempt: int
    rank: int
    starts: int
    gpus: frozenset[str]
    began: float
    last_seen: float
    steps: int  # A program that was killed may have printed one more.
    exited: bool

    @property
    def tag(self):
        return f"{self.task}.{self.attempt}.{self.rank}"

    def __str__(self):
        return f"job {self.job} (task {self.task}, attempt {self.attempt}, rank {self.rank})"


def read_runs(folder, job="[0-9]*"):
    runs = []
    for path in sorted(folder.glob(f"{job}.*")):
        if rows := [line.split() for line in path.read_text().split("\n")[:-1]]:
            facts = {
                "starts": sum(row[0] == "start" for row in rows),
                "gpus": frozenset(rows[0][2].split(",")) - {"void"},
                "began": float(rows[0][1]),
                "last_seen": float(rows[-1][1]),
                "steps": sum(row[0].isdigit() for row in rows),
                "exited": rows[-1][0] == "exit",
            }
            runs.append(Run(*map(int, path.name.split(".")), **facts))
    return runs


class Sentinel:
    """A job that prints until it is told to end, so that a fault surely meets a running job."""

    def __init__(self, pool, order):
        self._pool, self._folder, self.id = pool, pool.witnesses(order.document["project"]), order.id

    def runs(self):
        return read_runs(self._folder, self.id)

    def steps(self):
        return sum(run.steps for run in self.runs())

    def job(self):
        return self._pool.get(f"jobs/{self.id}")

    def stored_lines(self):
        return self._pool.sql("SELECT last_seq FROM scheduler_joblog WHERE job_id = %s", self.id)[0][0]

    def end(self):
        (self._folder / f"end-{self.id}").touch()
