from scheduler.telemetry.sampling import keep_history
from tests.support.readings import readings


def finished_job(api, host, clock, loads, *, seconds=360, measured_s=None, exit_code=0, **keys):
    """Runs a job on the host's first GPUs, each at its load. Other keys are readings of the member, or the job's."""
    of_member = {name: keys.pop(name) for name in ("cpus", "memory_used_mib") if name in keys}
    job = api.owner.submit(**keys)
    host.start(job)
    held = dict(zip(api.owner.job(job)["attempts"][0]["members"][0]["gpus"], loads, strict=True))
    telemetry = readings(host, [held.get(gpu["uuid"], 0) for gpu in host.inventory["gpus"]], **of_member)
    for gpu in telemetry["gpus"]:
        if gpu.get("utilisation") == 0:
            gpu["memory_used_mib"] = 3
    for elapsed_s in range(0, seconds, 15):
        host.sync(telemetry=telemetry if elapsed_s < (measured_s or seconds) else None)
        keep_history()
        clock.advance(15)
    host.finish(job, exit_code=exit_code)
    return job
