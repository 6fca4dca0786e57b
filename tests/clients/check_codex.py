"""The real Codex CLI holds two turns with a local server. CI leaves this out, as it needs Node.js.

    npm install --prefix target/codex @openai/codex@0.177.3
    pytest -s tests/clients/check_codex.py

CODEX_BIN names another binary than that one.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import scripted

from servers import serving

TARGET = Path(__file__).parents[2] / "target"
NOTE = "The mill turns."
TURN_SECONDS = 300
# Nothing here may reach beyond the server: no telemetry, updates, apps or plugins.
CONFIG = """
model = "local"
model_provider = "tokenmill"
sandbox_mode = "read-only"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}
features.apps = false
features.plugins = false
features.remote_plugin = false
features.daemon_auto_start = false
features.daemon_updates = false
features.in_app_updates = false
features.unbounded_connection_retries = false
{more}

[model_providers.tokenmill]
name = "tokenmill"
base_url = "{url}/v1"
supports_websockets = {websocket}
request_max_retries = 0
stream_max_retries = 0
"""
# Codex's own instructions and tools take more than SmolLM2's 8,192 tokens.
SHORTER = """
model_instructions_file = "instructions.md"
features.goals = false
features.multi_agent = false
"""

pytestmark = pytest.mark.parametrize("websocket", [False, True], ids=["http", "websocket"])


@pytest.fixture
def two_turns(tmp_path, websocket):
    """Gives the items of each turn, and checks that the second came from the cache."""
    binary = Path(os.environ.get("CODEX_BIN", TARGET / "codex/node_modules/.bin/codex"))
    if not binary.is_file():
        pytest.fail(f"{binary} does not exist; install it as this file says, or set CODEX_BIN")
    (tmp_path / "note.txt").write_text(NOTE)

    def turn(home, *arguments):
        flags = ["--json", "--strict-config", "--skip-git-repo-check"]
        run = subprocess.run(
            [binary.absolute(), "exec", *flags, *arguments],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TURN_SECONDS,
        )
        assert run.returncode == 0, run.stdout + run.stderr
        # Codex would otherwise hide a broken WebSocket.
        assert "falling back" not in (run.stdout + run.stderr).lower()
        *events, last = map(json.loads, run.stdout.splitlines())
        assert last["type"] == "turn.completed"
        items = [event["item"] for event in events if event["type"] == "item.completed"]
        return {item["type"]: item for item in items}, last["usage"]

    def run(command, questions, more=""):
        # Codex sets its sandbox up only in a home outside the system's temporary folder.
        with serving(command) as server, tempfile.TemporaryDirectory(dir=TARGET) as home:
            config = CONFIG.format(url=server.url, websocket=json.dumps(websocket), more=more)
            Path(home, "config.toml").write_text(config)
            Path(home, "instructions.md").write_text("Answer in one sentence.")
            first, before = turn(home, questions[0])
            second, after = turn(home, "resume", "--last", questions[1])
        # Codex reports totals for the whole thread.
        read, cached = (after[key] - before[key] for key in ("input_tokens", "cached_input_tokens"))
        print(f"\nsecond turn: {cached} of {read} input tokens from the cache")
        assert cached > 0.95 * read
        return first, second

    return run


def test_a_real_model_answers(two_turns, command):
    questions = ["What is the capital of France?", "What is the capital of Italy?"]
    turns = two_turns([*command, "--temperature=0", "--max-tokens=200"], questions, SHORTER)
    assert all(items["agent_message"]["text"] for items in turns)


def test_a_scripted_model_runs_a_command(two_turns, binary, tokenizer, tmp_path_factory):
    """With Codex's whole prompt and all its tools."""
    call = ("exec_command", {"cmd": "cat note.txt"})
    folder = scripted.write(tmp_path_factory.mktemp("scripted"), tokenizer, *call)
    for items in two_turns([binary, "serve", folder], ["Read the note.", "Read it again."]):
        assert items["command_execution"]["aggregated_output"] == NOTE
        assert items["agent_message"]["text"] == scripted.ANSWER
