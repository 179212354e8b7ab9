"""Each flag of the first release is still there, with the default that it had."""

import json
from pathlib import Path

import pytest

from interp import cli

RELEASED = json.loads(Path(__file__).with_name("flags.json").read_text())
SHARED = RELEASED.pop("every study")
POSITIONAL = {"report": "a", "compare": "a b", "data": "a", "score": "a b", "audit": "a"}


class Parsed(Exception):
    """Ends a command as soon as its flags are read."""


@pytest.mark.parametrize("command", RELEASED)
def test_a_command_keeps_its_flags_and_their_defaults(command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    parse = cli.read_config

    def parse_and_stop(*args, **kwargs):
        raise Parsed(parse(*args, **kwargs))

    monkeypatch.setattr(cli, "read_config", parse_and_stop)
    with pytest.raises(Parsed) as parsed:
        cli.main([command, *POSITIONAL.get(command, "").split()])
    now = json.loads(json.dumps(vars(parsed.value.args[0]), default=str))
    then = RELEASED[command] | ({} if command in POSITIONAL else SHARED)
    assert now.keys() >= then.keys()
    assert all(now[name] == default for name, default in then.items() if default != "(required)")
