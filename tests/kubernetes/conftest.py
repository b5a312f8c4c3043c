import pytest

from tests.support.frameworks_image import cached_store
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
    with open_kubernetes() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def frameworks_image(kubernetes):
    return images.frameworks_image(kubernetes)


@pytest.fixture(scope="package")
def pytorch_image(kubernetes):
    return images.pytorch_image(kubernetes)
