from agents.mig.layouts import profiles_of
from agents.options import Options
from agents.probes import host, rdma, toolkit
from agents.probes.nvml import Card, Nvml
from agents.probes.topology import links_between, numa_node
from agents.probes.uplink import find_uplink
from agents.protocol import RELEASE, GpuInfo, Inventory, MigCard, RuntimeName


def take_inventory(runtime: RuntimeName, options: Options, nvml: Nvml, cards: list[Card]) -> Inventory:
    return Inventory(
        runtime=runtime,
        cpu_milli=host.cpu_milli(),
        memory_mib=host.memory_mib(),
        gpus=[gpu for card in cards for gpu in _gpus_of(card)],
        driver_version=nvml.driver_version(),
        cuda_version=nvml.cuda_version(),
        agent_version=RELEASE,
        mig_cards=[_mig_card(card) for card in cards if card.mig_mode is not None],
        toolkit_version=toolkit.version() if cards else "",
        rdma=rdma.find_ports(),
        links=links_between(cards),
        uplink=find_uplink(options.address, options.server),
        rack=options.rack,
        fabric=options.fabric,
    )


def _gpus_of(card: Card) -> list[GpuInfo]:
    numa = numa_node(card)
    return [
        GpuInfo(
            uuid=device.uuid,
            index=card.index,
            model=card.model,
            memory_mib=device.memory_mib,
            mig_profile=device.mig_profile,
            numa=numa,
            card=card.uuid if card.mig_mode else "",
        )
        for device in card.devices
    ]


def _mig_card(card: Card) -> MigCard:
    profiles = {name: profile.most for name, profile in profiles_of(card.handle).items()}
    return MigCard(uuid=card.uuid, index=card.index, model=card.model, enabled=bool(card.mig_mode), profiles=profiles)
