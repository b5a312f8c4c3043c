pytest_plugins = ["tests.support.services", "tests.support.cast", "tests.support.workers"]
