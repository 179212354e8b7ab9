import os

import pytest

from benchmarks.chromium import find_chromium, open_chromium


@pytest.fixture(scope="module")
def chromium():
    # Not for the session: while Playwright is open its event loop blocks other asyncio users.
    if find_chromium() is None and not os.environ.get("CI"):
        pytest.skip("there is no chromium on PATH")
    with open_chromium() as browser:
        yield browser


@pytest.fixture
def visit(chromium, real_figures):
    """Opens a file offline. The test fails if the page logs an error or asks for anything else."""
    context = chromium.new_context(offline=True)
    context.set_default_timeout(60_000)
    problems = []

    def open_file(path):
        def on_request(request):
            if request.url != path.as_uri() and not request.url.startswith("data:"):
                problems.append(f"requested {request.url}")

        def on_console(message):
            if message.type == "error":
                problems.append(message.text)

        page = context.new_page()
        page.on("request", on_request)
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert problems == []
