"""The commands with which machines join a cluster."""

import shlex

from projects.authority import pin_options


def kubernetes_command(server_url: str, token: str) -> str:
    """It uses the present context of the kubeconfig, unless it is given --kubeconfig and --context."""
    server = "--server", server_url.rstrip("/"), *pin_options(server_url)
    return shlex.join(["gpuyard-agent", "kubernetes", *server, "--token", token])
