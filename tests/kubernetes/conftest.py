from contextlib import suppress

import pytest

from tests.kubernetes.pod_agent import grant_rights
from tests.kubernetes.pod_stack import open_pod_stack
from tests.support.frameworks_image import cached_store
from tests.support.gateway import jupyter_folder
from tests.support.kubernetes import images
from tests.support.kubernetes.cluster import open_kubernetes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kubernetes" in item.fixturenames:
            item.add_marker(pytest.mark.kubernetes)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and (cluster := item.funcargs.get("kubernetes")):
        with suppress(AssertionError):  # The API server may be what has failed.
            report.sections.append(("the cluster", cluster.summary()))
    return report


@pytest.fixture(scope="package")
def kubernetes(request):
    """Shared by all tests here, so leave its nodes as they were. The machine's loopback is out of their reach."""
    # Building downloads packages, and an open cluster reaches nothing outside itself.
    if any("frameworks_image" in test.fixturenames for test in request.session.items):
        cached_store()
    if any("pytorch_image" in test.fixturenames for test in request.session.items):
        images.cached_pytorch_folder()
    if any("jupyter" in test.fixturenames for test in request.session.items):
        jupyter_folder()
    with open_kubernetes() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def frameworks_image(kubernetes):
    return images.frameworks_image(kubernetes)


@pytest.fixture(scope="package")
def pytorch_image(kubernetes):
    return images.pytorch_image(kubernetes)


@pytest.fixture(scope="package")
def agents_kubeconfig(kubernetes):
    """It has the rights of the shipped manifests, and no others."""
    return grant_rights(kubernetes)


@pytest.fixture(scope="package")
def shared_pod_stack(kubernetes, agents_kubeconfig):
    with open_pod_stack(kubernetes, agents_kubeconfig) as stack:
        yield stack


@pytest.fixture
def pod_stack(shared_pod_stack):
    """Only the cluster's nodes take jobs. A test's jobs end with it, and its agent runs again afterwards."""
    shared_pod_stack.drain_all_but(*shared_pod_stack.pod_nodes)
    yield shared_pod_stack
    if shared_pod_stack.agent.process.poll() is not None:
        shared_pod_stack.agent.start()
    shared_pod_stack._end_jobs()


@pytest.fixture(scope="package")
def docker_host(shared_pod_stack):
    """In the same pool, and drained until a test says `pod_stack.drain_all_but(docker_host.name, ...)`."""
    with shared_pod_stack.docker_host() as host:
        yield host
