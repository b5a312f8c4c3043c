"""Trains one network on several nodes to tell the four arms of a spiral apart.

Each process sees only some of the arms, so the network learns them all only if the processes share their gradients.
It saves a checkpoint every few epochs and on SIGTERM, and a later attempt ends with the very same weights.
"""

import argparse
import hashlib
import json
import math
import os
import signal
import ssl
import sys
import threading
import urllib.request
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

ARMS = 4
STEPS_PER_EPOCH = 4
SAVE_EVERY = 5


def make_spiral(arms: list[int], points: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    dice = torch.Generator().manual_seed(seed)
    arm = torch.tensor(arms)[torch.randint(len(arms), (points,), generator=dice)]
    radius = 0.1 + torch.rand(points, generator=dice)
    angle = 2 * math.pi * (arm / ARMS + radius / 2) + 0.1 * torch.randn(points, generator=dice)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arm


def report(kind: str, **news: object) -> None:
    """The SDK's `report_progress` and `report_checkpoint` do the same."""
    url = "{GPUYARD_URL}/api/v1/jobs/{GPUYARD_JOB_ID}/".format_map(os.environ) + kind
    headers = {"Authorization": f"Bearer {os.environ['GPUYARD_TOKEN']}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(news).encode(), headers)
    try:
        trust = ssl.create_default_context(cafile=os.environ.get("GPUYARD_CA_FILE"))
        urllib.request.urlopen(request, timeout=5, context=trust).close()
    except OSError as error:
        print(f"could not report the {kind}: {error}", file=sys.stderr)


def save(state: object, path: Path) -> None:
    """Whole or not at all, since the node may die at any moment."""
    torch.save(state, path.with_suffix(".part"))
    path.with_suffix(".part").replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(description="Train a classifier on a spiral, on several nodes.")
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--pause", type=float, default=0, help="seconds after each epoch, to leave time to disturb it")
    options = parser.parse_args()
    checkpoint = Path(os.environ["GPUYARD_CHECKPOINT_DIR"], "last.pt")
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    own_arms = list(range(rank % ARMS, ARMS, world))
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ARMS)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    epochs_done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        epochs_done = saved["epoch"]
        print(f"resuming after epoch {epochs_done}, because of {os.environ['GPUYARD_RESTART_REASON']}")
    shared = nn.parallel.DistributedDataParallel(model)

    for epoch in range(epochs_done + 1, options.epochs + 1):
        # A seed for each epoch makes a resumed run the same as an unbroken one.
        points, arms = make_spiral(own_arms, 128 * STEPS_PER_EPOCH, seed=epoch * world + rank)
        for batch, answers in zip(points.chunk(STEPS_PER_EPOCH), arms.chunk(STEPS_PER_EPOCH), strict=True):
            loss = nn.functional.cross_entropy(shared(batch.to(device)), answers.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        told_to_stop.wait(options.pause)
        # The signal reaches each node at its own moment, and all must stop after the same epoch.
        stopping = torch.tensor(int(told_to_stop.is_set()), device=device)
        dist.all_reduce(stopping)
        if rank == 0:
            print(f"epoch {epoch}/{options.epochs}  loss {loss.item():.4f}")
            if stopping or epoch % SAVE_EVERY == 0:
                save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, checkpoint)
                print(f"saved a checkpoint after epoch {epoch}")
                report("checkpoint")
                report("progress", done=epoch, total=options.epochs, message=f"loss {loss.item():.4f}")
        if stopping:
            dist.barrier()
            return 128 + signal.SIGTERM  # Not 0: the work is unfinished.

    points, arms = make_spiral(list(range(ARMS)), 2048, seed=0)
    accuracy = (model.cpu()(points).argmax(dim=1) == arms).float().mean().item()
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    result = {"saw_arms": own_arms, "accuracy": accuracy, "weights": hashlib.sha256(weights.tobytes()).hexdigest()}
    print(f"result {json.dumps(result)}")
    if rank == 0:
        save(model.state_dict(), Path(os.environ["GPUYARD_OUTPUT_DIR"], "model.pt"))
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
