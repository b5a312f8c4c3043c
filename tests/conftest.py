pytest_plugins = [
    "tests.support.services",
    "tests.support.cast",
    "tests.support.browser",
    "tests.support.flushing",
    "tests.support.content_policy",
    "tests.support.workers",
]
