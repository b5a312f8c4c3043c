from portal.workers.tasks import watch_idle
from projects.models import Storage
from scheduler.control.tick import tick
from scheduler.models import IdleWatch
from tests.agents.rig import until
from tests.support.stand_in_gpus import DATA_CENTRE

PROGRAM = """cd "$GPUYARD_CHECKPOINT_DIR"
[ -e saved ] && exit 0
trap ': > saved; exit 0' TERM
: > ready
while :; do sleep 0.1; done"""


def test_a_real_program_saves_as_it_is_stopped_and_its_resumption_finds_that(api, machine, yard, host_files, tmp_path):
    (host_files.root / "bin/cp").symlink_to("/bin/cp")
    (shared := tmp_path / "shared").mkdir()
    Storage.objects.create(name="shared", path=str(shared), everywhere=True)
    api.operator.change("/queues/normal/idle-policy", "PUT", startup_s=0)
    machine.add("NVIDIA H100 80GB HBM3", 81_559, **DATA_CENTRE)
    job, _ = yard.start().run(1, PROGRAM)
    until(lambda: list(shared.rglob("ready")))

    for idle_s in (0, 1800, 4000):  # The agent's clock cannot be moved.
        IdleWatch.objects.update(idle_s=idle_s)
        yard.step()
        watch_idle()
    assert yard.job_when(job, lambda it: it["ended_at"])["reason"] == "gpus_idle"

    resumed = api.owner.create(f"/jobs/{job}/resume")["id"]
    tick()
    assert yard.job_when(resumed, lambda it: it["ended_at"])["state"] == "succeeded"
