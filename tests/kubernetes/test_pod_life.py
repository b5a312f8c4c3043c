import base64
import json
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from tests.kubernetes.pod_jobs import AWAIT, SAVES, folder_of, lines, submit, tell, wait_for_end_of_command
from tests.support.kubernetes.images import busybox_image
from tests.support.registry import LOGIN, Registry
from tests.support.stack import wait_until

SECRET = "hunter2 $(HOME) 'x'"


def own_command_image(kubernetes):
    script = f'cat ~/made; echo "$WORD" in $PWD; [ "$WORD" = "$COPY" ] && echo same >&2; {SAVES}'
    config = {"Entrypoint": ["sh", "-c"], "Cmd": [script], "WorkingDir": "/tmp"}
    return busybox_image(kubernetes, "gpuyard.test/own-command:1", **config)


def test_a_command_finds_in_its_pod_what_it_would_under_docker(pod_stack):
    pod_stack.api("PUT", "projects/default/secrets/WORD", {"value": SECRET})
    script = (
        'printf "%s\\n" "$1" "$TEXT" "$FROM_SETUP" "$WORD" "$(id -un) $PWD $HOME ${PATH%%:*} $NVIDIA_VISIBLE_DEVICES"; '
        "ls /var/run/secrets 2>/dev/null; df -m /dev/shm | awk 'NR == 2 {print $2}'; "
        "head -c 70000 /dev/zero | tr '\\0' x; printf '\\n\\377\\n'; echo trouble >/dev/stderr; "
        f"printf '10%%\\r50%%' >&2; {AWAIT} await go; printf '\\r99%%' >&2; printf unended; exit 3"
    )
    text = "$(HOME) $$ $$(HOME) $"
    job_id = submit(
        pod_stack, ["sh", "-c", script, "sh", text], env={"TEXT": text}, secrets=["WORD"], setup="export FROM_SETUP=1"
    )

    def unfinished():
        return [line["text"] for line in pod_stack.api("GET", f"jobs/{job_id}/logs")["unfinished"]]

    wait_until(lambda: unfinished() == ["50%"], lambda: f"the progress bar: {pod_stack.job_log(job_id)[:9]}")
    assert "hunter2" not in json.dumps(pod_stack.pods_of(job_id))
    tell(pod_stack, job_id, "go")
    job = pod_stack.wait_for_job(job_id, "failed")

    assert (job["reason"], job["exit_code"]) == ("exit_code", 3)
    assert lines(pod_stack, job_id, "stdout") == [
        *(text, text, "1", "***", "gpuyard /gpuyard/work /gpuyard/home /gpuyard/home/.local/bin void", "64"),
        *("x" * 65_536, "x" * 4_464, "\ufffd", "unended"),
    ]
    assert lines(pod_stack, job_id, "stderr") == ["trouble", "99%"]
    assert lines(pod_stack, job_id, "system") == []
    secrets = "/api/v1/namespaces/gpuyard-default/secrets"
    wait_until(lambda: f'"job-{job_id}-' not in pod_stack.kubernetes.request("GET", secrets).text, "its Secret to go")


def test_each_way_to_fail_has_its_reason(pod_stack, kubernetes):
    no_shell = busybox_image(kubernetes, "gpuyard.test/no-shell:1", without=["sh"])
    expected = {
        submit(pod_stack, "true", image="127.0.0.1:1/absent:1"): ("image_unavailable", "connection refused"),
        submit(pod_stack, "true", image=no_shell): ("start_failed", "has no /bin/sh"),
        submit(pod_stack, ["/bin/true"], image=no_shell): ("completed", "code 0"),
        submit(pod_stack, image=no_shell): ("start_failed", "no command specified"),
        submit(pod_stack, image=own_command_image(kubernetes), setup="exit 7"): ("exit_code", "code 7"),
    }
    for job_id, (reason, words) in expected.items():
        job = pod_stack.wait_for_job(job_id)
        assert (job["reason"], words in job["message"], len(job["attempts"])) == (reason, True, 1), job
    wait_until(lambda: not any(map(pod_stack.pods_of, expected)), "their pods to go")


def test_a_private_image_is_pulled_with_the_projects_login_and_the_pull_is_shown(pod_stack, kubernetes):
    node = kubernetes.nodes["node-1"]
    pod_stack.drain_all_but(f"kube.{node.name}")
    engine = SimpleNamespace(version=lambda: {"Arch": kubernetes.architecture})
    with closing(Registry(SimpleNamespace(namespace=node.namespace, api=engine), mark="pods")) as registry:
        refused = pod_stack.wait_for_job(submit(pod_stack, "true", image=registry.image), "failed")
        assert refused["reason"] == "image_unavailable"

        login = base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
        config = json.dumps({"auths": {registry.image.partition("/")[0]: {"auth": login}}})
        pod_stack.api("PUT", "projects/default/secrets/DOCKER_AUTH_CONFIG", {"value": config})
        try:
            job_id = submit(pod_stack, "true", image=registry.image)
            wait_until(lambda: pod_stack.api("GET", f"jobs/{job_id}")["reason"] == "pulling", "word of the pull")
            registry.flowing.set()
            pod_stack.wait_for_job(job_id, "succeeded")
        finally:
            pod_stack.api("DELETE", "projects/default/secrets/DOCKER_AUTH_CONFIG")
    assert lines(pod_stack, job_id, "system") == [f"Pulling the image {registry.image}."]


def test_a_stop_lets_a_program_save_behind_a_shell_or_as_its_images_own_command(pod_stack, kubernetes):
    pod_stack.api("PUT", "projects/default/secrets/WORD", {"value": SECRET})
    keys = {"setup": "echo from setup | tee ~/made", "secrets": ["WORD"], "env": {"COPY": SECRET}}
    own = submit(pod_stack, image=own_command_image(kubernetes), **keys)
    behind_a_shell = submit(pod_stack, f'sh -c "{SAVES}"; echo too late')
    for job_id in (own, behind_a_shell):
        pod_stack.wait_for_line(job_id, "ready")
        pod_stack.cancel(job_id)

    assert [line for line in pod_stack.job_log(behind_a_shell) if line != "Terminated"] == ["ready", "saved"]
    said = [line for line in pod_stack.job_log(own) if line != "Terminated"]
    assert sorted(said) == sorted(["from setup", "from setup", "*** in /tmp", "same", "ready", "saved"])


def start_with_limit(stack, limit_s):
    """Two jobs, of which the second has been given more time. None if the machine was too slow for that."""
    jobs = [submit(stack, SAVES, time_limit=f"{limit_s}s") for _ in range(2)]

    def is_over():
        return any(stack.api("GET", f"jobs/{job_id}")["state"] in ("stopping", "failed") for job_id in jobs)

    wait_until(lambda: is_over() or all("ready" in stack.job_log(job_id) for job_id in jobs), "them to start")
    with suppress(AssertionError, OSError, ValueError):
        deadline = folder_of(stack, jobs[1]) / "control/deadline"
        before = deadline.read_text()
        stack.api("POST", f"jobs/{jobs[1]}/extend", {"by": "1h"})
        wait_until(lambda: is_over() or deadline.read_text() != before, "the pod to hear of it")
    return None if is_over() else jobs


def test_a_time_limit_holds_with_no_agent_and_can_be_put_later(pod_stack):
    finishes = submit(pod_stack, f"{AWAIT} echo ready; await go; echo done | tee $GPUYARD_OUTPUT_DIR/result")
    pod_stack.wait_for_line(finishes, "ready")
    limited, extended = start_with_limit(pod_stack, 15) or start_with_limit(pod_stack, 70)
    pod_stack.agent.kill()
    tell(pod_stack, finishes, "go")
    wait_for_end_of_command(pod_stack, finishes)
    assert wait_for_end_of_command(pod_stack, limited)["message"].strip() == "gpuyard:stopped"
    back_at = datetime.now(UTC) + timedelta(seconds=0.5)  # Kubernetes keeps only whole seconds.
    pod_stack.agent.start()

    assert pod_stack.wait_for_job(limited, "failed")["reason"] == "time_limit"
    assert "saved" in pod_stack.job_log(limited)
    (attempt,) = pod_stack.wait_for_job(finishes, "succeeded")["attempts"]
    assert pod_stack.job_log(finishes) == ["ready", "done"]
    assert [output["path"] for output in pod_stack.all(f"jobs/{finishes}/outputs")] == ["result"]
    assert datetime.fromisoformat(attempt["ended_at"]) < back_at  # The time without an agent is not billed.
    assert (pod_stack.api("GET", f"jobs/{extended}")["state"], pod_stack.job_log(extended)) == ("running", ["ready"])
