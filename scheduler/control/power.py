"""Hands the real nodes' power readings to billing, for the fleet's true cost."""

from billing.fleet.energy import CardReading, record_energy
from scheduler.inventory.models import Device, Node
from scheduler.inventory.telemetry import node_reading


def sample_power() -> None:
    real = Node.objects.filter(retired=False).exclude(runtime="simulated")
    devices = Device.objects.filter(node__in=real, present=True).values_list("node", "uuid", "card", "model")
    cards = {(node_id, uuid): (card or uuid, model) for node_id, uuid, card, model in devices}
    # Every slice of a card reports the card's draw, which counts once.
    readings = {}
    for node in real.only("telemetry", "last_seen_at").iterator():
        for gpu in node_reading(node).get("gpus", ()):
            if (node.pk, gpu["uuid"]) in cards and gpu.keys() & {"energy_j", "power_w"}:
                card, model = cards[node.pk, gpu["uuid"]]
                readings[card] = CardReading(card, model, node.last_seen_at, gpu.get("energy_j"), gpu.get("power_w"))
    record_energy(list(readings.values()))
