"""A class of the user's that the config names, and that cannot be made."""

import subprocess
import sys

import pytest

from outpost_temporal import OutpostError, OutpostPlugin

MODULE = """
from outpost_temporal import ClaudeCode

class Strategy:
    def __init__(self):
        raise RuntimeError("no licence")

class Cli(ClaudeCode):
    def __init__(self):
        raise RuntimeError("no licence")
"""
TABLES = {
    "unlicensed:Strategy": 'provider = "anthropic"\nmodel = "m"\napi_key_env = false\ncontext = "unlicensed:Strategy"',
    "unlicensed:Cli": 'cli = "unlicensed:Cli"',
}


@pytest.mark.parametrize("reference", TABLES)
def test_a_constructor_that_raises_is_a_configuration_error_with_no_traceback(
    tmp_path, monkeypatch, reference
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "unlicensed.py").write_text(MODULE)
    config = tmp_path / "outpost.toml"
    config.write_text(f'[agents.coder]\nbase_url = "http://127.0.0.1:1"\n{TABLES[reference]}\n')

    with pytest.raises(
        OutpostError, match=f"agents.coder: '{reference}' raised RuntimeError: no licence"
    ) as raised:
        OutpostPlugin.from_config(config)
    assert raised.value.code == "configuration"

    program = f"from outpost_temporal import run_worker; run_worker({str(config)!r})"
    worker = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (worker.returncode, worker.stderr) == (1, f"error: {raised.value.message}\n")
