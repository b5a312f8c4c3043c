"""Each of the agent's rights holds in its place, and the real API server refuses it anywhere else."""

import json
from pathlib import Path

import pytest

from agents.runtimes.kubernetes.cluster import OWNER_LABEL
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import wait_until

MANIFESTS = Path(__file__).parents[2] / "deploy/kubernetes"
AGENT = "system:serviceaccount:gpuyard:gpuyard-agent"
LEVEL = "pod-security.kubernetes.io/enforce"
OURS = {OWNER_LABEL: "gpuyard-rights", LEVEL: "restricted"}
OWN, FOREIGN, LOOK_ALIKE = "gpuyard-rights-own", "rights-foreign", "gpuyard-rights-foreign"
RBAC = "rbac.authorization.k8s.io"
NAMESPACES = "/api/v1/namespaces"


class Caller:
    def __init__(self, kubernetes, namespace, account):
        self._kubernetes = kubernetes
        self._token = json.loads(kubernetes.kubeconfig_of(namespace, account).read_text())["users"][0]["user"]["token"]

    def send(self, method, path, body=None, **params):
        return self._kubernetes.request(method, path, body, token=self._token, params=params)

    def refusal(self, method, path, body=None):
        """Changes nothing. Returns why it would be refused, or None."""
        reply = self.send(method, path, body, **({} if method == "GET" else {"dryRun": "All"}))
        assert reply.ok or reply.status_code == 403, reply.text
        return None if reply.ok else reply.json()["message"]

    def may(self, verb, resource, namespace="", name=""):
        kind, _, part = resource.partition("/")
        kind, _, group = kind.partition(".")
        what = {"verb": verb, "resource": kind, "subresource": part, "group": group}
        asked = {"spec": {"resourceAttributes": what | {"namespace": namespace, "name": name}}}
        review = self.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", asked)
        return review.json()["status"]["allowed"]


def namespace(name, labels=None, **metadata):
    return {"metadata": {"name": name, "labels": labels or {}, **metadata}}


def bindings(place):
    return f"/apis/{RBAC}/v1/namespaces/{place}/rolebindings"


def binding(name="gpuyard-agent", role="gpuyard-project", user=AGENT):
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    return {"metadata": {"name": name}, "roleRef": role, "subjects": [{"kind": "User", "name": user}]}


def pod(**spec):
    rights = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
    rights |= {"seccompProfile": {"type": "RuntimeDefault"}}
    containers = [{"name": "main", "image": BUSYBOX, "securityContext": rights}]
    return {"metadata": {"name": "proper"}, "spec": {"containers": containers, **spec}}


@pytest.fixture(scope="module")
def agent(kubernetes, agents_kubeconfig):
    agent = Caller(kubernetes, "gpuyard", "gpuyard-agent")
    for name in (FOREIGN, LOOK_ALIKE):
        kubernetes.api("POST", NAMESPACES, namespace(name))
    wait_until(lambda: "Policy" in (agent.refusal("POST", NAMESPACES, namespace("x")) or ""), "the policies")
    wait_until(lambda: "Policy" in (agent.refusal("POST", bindings(FOREIGN), binding()) or ""), "the policies")
    assert agent.send("POST", NAMESPACES, namespace(OWN, OURS)).ok
    wait_until(lambda: agent.send("POST", bindings(OWN), binding()).ok, "the API server to know the namespace")
    wait_until(lambda: agent.refusal("POST", f"{NAMESPACES}/{OWN}/pods", pod()) is None, "its own namespace")
    yield agent
    for name in (OWN, FOREIGN, LOOK_ALIKE):
        kubernetes.api("DELETE", f"{NAMESPACES}/{name}")


def test_every_right_of_a_project_s_namespace_is_refused_in_any_other(kubernetes, agent):
    rules = kubernetes.api("GET", f"/apis/{RBAC}/v1/clusterroles/gpuyard-project")["rules"]
    rights = {
        (verb, f"{resource}.{rule['apiGroups'][0]}".rstrip("."), *rule.get("resourceNames", [""]))
        for rule in rules
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert {("get", "secrets", ""), ("create", "pods/exec", ""), ("create", "pods", "")} < rights

    def held_in(place):
        return {(verb, resource) for verb, resource, name in rights if agent.may(verb, resource, place, name)}

    assert held_in(OWN) == {right[:2] for right in rights}
    for place in (FOREIGN, LOOK_ALIKE, "kube-system"):
        assert held_in(place) == {("list", "pods")}
    assert held_in("gpuyard") == {("list", "pods"), ("create", "secrets")}


def test_it_reads_a_secret_only_in_a_project_s_namespace(kubernetes, agent):
    for place in (OWN, FOREIGN, "gpuyard"):
        kubernetes.api("POST", f"{NAMESPACES}/{place}/secrets", {"metadata": {"name": "theirs"}})
        assert agent.send("GET", f"{NAMESPACES}/{place}/secrets/theirs").status_code == (200 if place == OWN else 403)
    assert agent.refusal("GET", "/api/v1/secrets")
    assert agent.may("get", "secrets", "gpuyard", "gpuyard-agent")


def test_it_reads_nodes_and_changes_neither_them_nor_any_rule(agent):
    assert agent.refusal("GET", "/api/v1/nodes") is None
    beyond = [
        ("patch", "nodes"),
        ("get", "nodes/proxy"),
        ("delete", "namespaces"),
        ("create", "persistentvolumes"),
        ("create", "serviceaccounts/token"),
        ("impersonate", "users"),
        ("create", f"clusterrolebindings.{RBAC}"),
        ("update", f"clusterroles.{RBAC}"),
        ("create", f"roles.{RBAC}"),
        ("delete", "validatingadmissionpolicybindings.admissionregistration.k8s.io"),
    ]
    assert [right for right in beyond if agent.may(*right) or agent.may(*right, OWN)] == []


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (namespace("gpuyard-new", OURS), None),
        (namespace("new", OURS), "begin with gpuyard-"),
        (namespace("gpuyard-new", {LEVEL: "restricted"}), "begin with gpuyard-"),
        (namespace("gpuyard-new", {OWNER_LABEL: "gpuyard"}), "keep the restricted"),
        (namespace("gpuyard-new", OURS | {LEVEL: "baseline"}), "keep the restricted"),
        (namespace("gpuyard-new", OURS | {f"{LEVEL}-version": "v1.0"}), "keep the restricted"),
        (namespace("gpuyard-new", OURS | {"trusted": "yes"}), "only its own labels"),
        (namespace("gpuyard-new", OURS, annotations={"trusted": "yes"}), "only its own labels"),
    ],
)
def test_it_makes_only_restricted_namespaces_that_are_marked_as_its_own(agent, body, why):
    refusal = agent.refusal("POST", NAMESPACES, body)
    assert why in refusal if why else refusal is None


def test_it_cannot_adopt_a_namespace_or_loosen_its_own(agent):
    def labelling(name, labels):
        return agent.refusal("PATCH", f"{NAMESPACES}/{name}", {"metadata": {"labels": labels}})

    assert labelling(OWN, {"gpuyard.io/project": "own"}) is None
    for name in (FOREIGN, LOOK_ALIKE, "gpuyard", "kube-system"):
        assert "those that it made" in labelling(name, OURS)
    for level in ("privileged", None):
        assert "keep the restricted" in labelling(OWN, {LEVEL: level})


def test_it_binds_only_its_one_role_to_itself_in_its_own_namespaces(agent):
    assert agent.refusal("POST", bindings(OWN), binding("second")) is None
    for place in (FOREIGN, LOOK_ALIKE, "gpuyard", "kube-system"):
        assert "only in the namespaces that it made" in agent.refusal("POST", bindings(place), binding("second"))
    assert "only to itself" in agent.refusal("POST", bindings(OWN), binding("second", user="another"))
    assert agent.refusal("POST", bindings(OWN), binding("second", role="cluster-admin"))
    own_role = f"{bindings('gpuyard')}/gpuyard-agent"
    assert agent.refusal("PUT", own_role, agent.send("GET", own_role).json() | {"subjects": []})


def test_its_pods_stay_restricted_even_where_somebody_has_lifted_the_level(kubernetes, agent):
    def refusal(**spec):
        return agent.refusal("POST", f"{NAMESPACES}/{OWN}/pods", pod(**spec))

    def set_level(level):
        kubernetes.api("PATCH", f"{NAMESPACES}/{OWN}", {"metadata": {"labels": {LEVEL: level}}})

    assert "violates PodSecurity" in refusal(hostNetwork=True)
    assert "system priority" in wait_until(lambda: refusal(priorityClassName="system-node-critical"), "the policy")
    set_level("privileged")
    try:
        wait_until(lambda: "only under the restricted" in (refusal(hostNetwork=True) or ""), "the refusal")
    finally:
        set_level("restricted")
        wait_until(lambda: refusal() is None, "the level")


def test_others_who_make_namespaces_go_on_as_before_but_cannot_pass_one_off_as_the_agent_s(kubernetes, agent):
    account = {"kind": "ServiceAccount", "name": "tenant", "namespace": FOREIGN}
    kubernetes.api("POST", f"{NAMESPACES}/{FOREIGN}/serviceaccounts", {"metadata": {"name": "tenant"}})
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create", "patch"]}
    kubernetes.api("POST", f"/apis/{RBAC}/v1/clusterroles", {"metadata": {"name": "tenant"}, "rules": [rule]})
    grant = binding("tenant", "tenant") | {"subjects": [account]}
    kubernetes.api("POST", f"/apis/{RBAC}/v1/clusterrolebindings", grant)
    tenant = Caller(kubernetes, FOREIGN, "tenant")

    wait_until(lambda: tenant.refusal("POST", NAMESPACES, namespace("theirs")) is None, "the tenant's right")
    assert tenant.refusal("PATCH", f"{NAMESPACES}/{OWN}", {"metadata": {"labels": {"team": "a"}}}) is None
    assert "may mark a namespace" in tenant.refusal("POST", NAMESPACES, namespace("gpuyard-theirs", OURS))
    assert "may mark a namespace" in tenant.refusal("PATCH", f"{NAMESPACES}/{LOOK_ALIKE}", namespace(LOOK_ALIKE, OURS))


def test_the_deployment_is_valid_and_its_pod_is_restricted(kubernetes, agent):
    made = kubernetes.kubectl("apply", "--dry-run=server", "--output=json", "-f", MANIFESTS / "agent.yaml")
    deployment, service = json.loads(made)["items"]
    template, pods = deployment["spec"]["template"], f"{NAMESPACES}/gpuyard/pods?dryRun=All"
    template["metadata"]["name"] = "agent"
    kubernetes.api("POST", pods, template)
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    [container] = template["spec"]["containers"]
    told = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert told["GPUYARD_AGENT_ADVERTISE"].endswith(f":{service['spec']['ports'][0]['nodePort']}")
    assert told["GPUYARD_AGENT_DOOR_PORT"] == str(container["ports"][0]["containerPort"])

    container["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in kubernetes.request("POST", pods, template).text
