"""Finds the API server and the credentials for it, and says what is wrong when they do not work."""

import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from kubernetes.client import ApiClient, Configuration
from kubernetes.config import ConfigException, load_incluster_config, load_kube_config

CONNECTIONS = 64  # that are kept open; more are made when needed
_CORRECT = "Correct the file, or the agent's --kubeconfig and --context. The agent reads the file again by itself."


@dataclass
class Trouble(Exception):
    code: str
    cause: str
    fix: str


def connect(kubeconfig: str, context: str) -> ApiClient:
    configuration = Configuration()
    source = kubeconfig or os.environ.get("KUBECONFIG", "")
    if source or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
        _load_file(source or "~/.kube/config", context, configuration)
    else:
        _load_service_account(configuration)
    configuration.retries = False
    configuration.keep_alive = True
    configuration.connection_pool_maxsize = CONNECTIONS
    try:
        return ApiClient(configuration)
    except (ImportError, ValueError):
        cause = "The agent cannot use the proxy in the kubeconfig's proxy-url, or in its own HTTPS_PROXY."
        raise Trouble("kubeconfig", cause, "Name one that begins with http:// or https://, or none.") from None


def _load_service_account(configuration: Configuration) -> None:
    try:
        load_incluster_config(configuration)
    except (ConfigException, OSError) as error:
        fix = "Give the pod the service account gpuyard-agent, and leave automountServiceAccountToken on."
        raise Trouble("kubeconfig", f"The agent's pod has no usable service account. {error}", fix) from None


def _load_file(source: str, context: str, configuration: Configuration) -> None:
    if not any(os.path.exists(os.path.expanduser(path)) for path in source.split(os.pathsep)):
        fix = "Put it there, give another --kubeconfig, or run the agent inside the cluster."
        raise Trouble("kubeconfig", f"The kubeconfig {source} does not exist.", fix)
    try:
        configuration.host = ""
        load_kube_config(source, context or None, configuration, persist_config=False)
        address = urlsplit(configuration.host)
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ConfigException("Its cluster has no `server` such as https://kubernetes.example.com:6443.")
        if address.username is not None:  # No request would carry them, and every problem would show them.
            raise ConfigException("Its cluster's `server` has a name or a password, which belong to its user.")
    except Exception as error:  # The loader lets through whatever a file of the wrong shape makes it raise.
        raise Trouble("kubeconfig", f"The kubeconfig {source} cannot be used. {_flaw(error)}", _CORRECT) from None


def _flaw(error: Exception) -> str:
    """Never quotes the file, which holds secrets."""
    if isinstance(error, yaml.YAMLError | UnicodeError):
        mark = getattr(error, "problem_mark", None)
        return f"It is not YAML, at line {mark.line + 1}." if mark else "It is not YAML."
    if isinstance(error, OSError):
        return f"Cannot read {Path(error.filename or '').name or 'it'}: {error.strerror}."
    if isinstance(error, ConfigException):
        if re.search(r"with name (None)? in \S*contexts|Expected key current-context", str(error)):
            return "It has no current context."
        return re.sub(r"^Invalid kube-config( file)?\.", "", str(error)).strip(" .") + "."
    return "It lacks a context, a cluster or a user, or one of them is malformed."


def unreachable(host: str, error: BaseException) -> Trouble:
    root = _root_of(error)
    if isinstance(root, ssl.SSLCertVerificationError):
        cause = f"The certificate of the API server {host} is not trusted: {root.verify_message.rstrip('.')}."
        fix = "Put the cluster's authority in the kubeconfig's certificate-authority, and use a name that it signed."
        return Trouble("api_untrusted", cause, fix)
    if isinstance(root, ssl.SSLError) and not isinstance(root, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        cause = f"No secure connection to the API server {host}: {root.reason or 'a certificate is malformed'}."
        return Trouble("api_untrusted", cause, "Check the kubeconfig's server, and its certificates and key.")
    why = "it does not answer in time" if isinstance(root, TimeoutError) else getattr(root, "strerror", None)
    fix = "Check that it runs, and that the agent reaches that address. Running jobs go on meanwhile."
    return Trouble("api_unreachable", f"Cannot reach the API server {host}: {why or 'the connection broke'}.", fix)


def unauthenticated(host: str) -> Trouble:
    fix = "Renew the token or certificate in the kubeconfig. If it names a command, check that the agent can run it."
    return Trouble("api_unauthenticated", f"The API server {host} does not accept the agent's credentials.", fix)


def overloaded(host: str, status: int) -> Trouble:
    if status == 429:
        fix = "It waits as long as it is told to. If this lasts, give it a FlowSchema with a larger share."
        return Trouble("api_throttled", f"The API server {host} throttles the agent.", fix)
    fix = "Look at the logs of the API server and of etcd. Running jobs go on meanwhile."
    return Trouble("api_failing", f"The API server {host} answers with the error {status}.", fix)


def not_kubernetes(host: str) -> Trouble:
    return Trouble("kubeconfig", f"{host} does not answer as a Kubernetes API server does.", _CORRECT)


def another_cluster(host: str) -> Trouble:
    cause = f"The kubeconfig leads to {host}, which is not the cluster that this agent has joined."
    fix = (
        "Name the right one with --kubeconfig and --context. Another cluster needs an agent with a --state of its own. "
        "If this one was built anew, revoke the agent and join with a new token."
    )
    return Trouble("kubeconfig", cause, fix)


def _root_of(error: BaseException) -> BaseException:
    for _ in range(10):
        inner = next((it for it in error.args if isinstance(it, BaseException)), error.__cause__ or error.__context__)
        if inner is None or isinstance(error, ssl.SSLError):
            break
        error = inner
    return error
