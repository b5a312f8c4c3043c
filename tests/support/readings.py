def readings(host, load, *, temperature_c=60, **of_members):
    """A sync's telemetry, for a `Host`. `load` is of all its GPUs, or a list with each one's. None is unknown."""
    gpus = host.inventory["gpus"]
    loads = load if isinstance(load, list) else [load] * len(gpus)
    known = {"memory_used_mib": 20_000, "temperature_c": temperature_c, "power_w": 300}
    member = {"cpus": 2, "memory_used_mib": 4096, "gpu_memory_used_mib": 1000} | of_members
    return {
        "cpu_load": 0.1,
        "memory_used_mib": 8192,
        "gpus": [
            {"uuid": gpu["uuid"]} | ({} if load is None else {"utilisation": load} | known)
            for gpu, load in zip(gpus, loads, strict=True)
        ],
        "members": [{"id": id} | member for id in host.members],
    }
