from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """What an operator says about a host, on the agent's command line."""

    rack: str = ""
    fabric: str = ""
    address: str = ""
    door_port: int = 0  # 0 is the usual one, or any if that is taken
    server: str = ""  # from its credentials
    dcgm: str = ""
    min_free_disk: int = 2  # GiB
    allow_process: tuple[str, ...] = ()
    cdi: bool = False
    rdma: bool = False
    no_firewall: bool = False
    keep_images: int = 14  # days
    max_scratch: float = 0  # GiB; 0 is half of the disk
