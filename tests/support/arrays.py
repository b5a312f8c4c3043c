from urllib.parse import urlencode

from scheduler.control.tick import tick


def run_tasks(host, job_id, failing=(), files=lambda index: {}):
    """Plays the host until no task of the job starts any more, and gives their launches."""
    launches = []
    while True:
        tick()
        host.sync()
        if not (members := [id for id in host.actions if host.launches[id]["job_id"] == job_id]):
            return launches
        for member in members:
            launches.append(host.launches[member])
            index = int(launches[-1]["env"]["GPUYARD_ARRAY_INDEX"])
            lines = [{"stream": "stdout", "text": f"task {index}"}]
            host.http.post(f"/members/{member}/logs", {"offset": 0, "lines": lines})
            for path, content in files(index).items():
                host.http.put(f"/members/{member}/outputs?{urlencode({'path': path})}", content)
            host.members[member] |= {"phase": "exited", "ending": "exit", "exit_code": int(index in failing)}
        host.sync()
