"""The code in the README and the manual runs."""

import re
import sys

import pytest

from pool.config.toml import read_config
from tests.examples.manual import read_code_blocks
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
IMPORTS = "import time\nfrom pool import *\napp = App()\n"
ONE_NODE_GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": "Hi"}).add_edge(START, "reply")
graph = builder.compile()
"""


def test_every_page_with_python_code_is_tested():
    assert {page.name for page in PAGES if read_code_blocks(page)} == {
        "README.md",
        "streams.md",
        "stopping.md",
        "langgraph.md",
    }


def test_the_readmes_app_stops_and_resumes(harness):
    (source,) = read_code_blocks("README.md")
    harness.write_file("app.py", source)
    for _ in range(2):
        pool = harness.start_pool()
        expected_steps = harness.get_run_status("crawler")["steps"] + 2
        wait_until(lambda expected_steps=expected_steps: harness.get_run_status("crawler")["steps"] >= expected_steps)
        assert pool.terminate_and_wait() == 0
    assert harness.get_history_entries("crawler") == [{"page": page} for page in range(harness.client.state("crawler"))]


def test_the_code_of_the_streams_page_runs(harness):
    harness.write_file("app.py", "\n".join([IMPORTS, *read_code_blocks("docs/streams.md")]))
    pool = harness.start_pool()
    harness.run_cli("send", "assistant", '{"n": 1}')
    wait_until(lambda: harness.client.state("assistant") == 1)
    harness.run_cli("submit", "deploy", '"v2"', "--id", "release", "--wait", code=1)
    harness.run_cli("resume", "release", "true")
    assert harness.run_cli_json("result", "release", "--wait") == "deployed"
    assert harness.run_cli_json("call", "summarise", '"two words"') == {"words": 2}
    harness.run_cli("kick", "tidy")
    wait_until(lambda: harness.client.state("tidy") == 1 and harness.client.state("crawler"))
    assert harness.run_cli_json("op", "reset", '"crawler"') >= 1
    assert pool.terminate_and_wait() == 0
    assert harness.get_history_entries("Audit") == [{"failures": 0}]


def test_the_code_of_the_stopping_page_runs(harness):
    policy, host = read_code_blocks("docs/stopping.md")
    harness.write_file("app.py", IMPORTS + policy + read_code_blocks("docs/streams.md")[1])
    harness.write_file("host.py", host.replace('".drainpool"', repr(harness.store)))
    assert harness.start_process([sys.executable, "host.py"]).wait_for_exit() == 0
    assert harness.client.report()["reason"] == "shutdown"
    assert harness.get_history_entries("assistant")[0] == {"n": 1}
    assert harness.get_run_status("agent")["status"] == "drained"


def test_the_code_of_the_langgraph_page_runs(harness):
    app, node, own_checkpointer, forget = read_code_blocks("docs/langgraph.md")
    harness.write_file("my_agent.py", ONE_NODE_GRAPH)
    substitutes = (
        "from contextlib import asynccontextmanager\n"
        "from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver as AsyncPostgresSaver\n"
        "from my_agent import builder\nURL = 'own.db'\n"
    )
    own_checkpointer_app = own_checkpointer.replace('"assistant"', '"own"')
    harness.write_file("app.py", "\n".join([app, node, substitutes, own_checkpointer_app, forget]))
    harness.start_pool()

    def submit_greeting(graph):
        return len(harness.run_cli_json("submit", graph, '{"messages": "Hello"}', "--key", "ada", "--wait")["messages"])

    assert [submit_greeting("assistant"), submit_greeting("assistant"), submit_greeting("own")] == [2, 4, 2]
    harness.run_cli("submit", "forget", '"ada"', "--key", "ada", "--wait")
    assert submit_greeting("assistant") == 2


@pytest.mark.parametrize(
    "text", [block for page in PAGES for block in read_code_blocks(page, "toml")], ids=lambda _: ""
)
def test_toml_is_valid(harness, text):
    config = read_config(str(harness.write_file("pool.toml", text)))
    assert config.app or config.tables


def test_every_link_has_a_target():
    for page in [*PAGES, *(REPOSITORY_ROOT / "examples").glob("*/README.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
