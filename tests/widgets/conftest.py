import os

import pytest
from lab_driver import NO_BROWSER, find_browser, running_lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    browser = find_browser()
    if browser is None:
        if os.environ.get("WORKBENCH_REQUIRE_BROWSER") == "1":
            pytest.fail(NO_BROWSER)
        pytest.skip(NO_BROWSER)
    # Not for the whole session: Playwright keeps an asyncio loop running in this thread.
    with running_lab(tmp_path_factory.mktemp("lab"), browser) as started:
        yield started
