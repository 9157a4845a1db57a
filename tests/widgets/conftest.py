import os
import shutil

import pytest
from firefox_driver import running_firefox
from lab_driver import NO_BROWSER, find_browser, running_browser, running_lab
from sweep_example import SETUP


@pytest.fixture(scope="module")
def browser_path():
    browser = find_browser()
    if browser is None:
        if os.environ.get("WORKBENCH_REQUIRE_BROWSER") == "1":
            pytest.fail(NO_BROWSER)
        pytest.skip(NO_BROWSER)
    return browser


# Neither is for the whole session: Playwright keeps an asyncio loop running in this thread.
@pytest.fixture(scope="module")
def lab(browser_path, tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), browser_path) as started:
        yield started


@pytest.fixture(scope="module")
def chromium(browser_path):
    with running_browser(browser_path) as started:
        yield started


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if (path := shutil.which("firefox") or shutil.which("firefox-esr")) is None:
        required = os.environ.get("WORKBENCH_REQUIRE_FIREFOX") == "1"
        (pytest.fail if required else pytest.skip)("Firefox is not installed")
    with running_firefox(path, tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture(scope="module")
def names():
    made = {}
    exec(SETUP, made)
    return made


@pytest.fixture(scope="module")
def results(names):
    return names["results"]
