"""Runs moec and moert as a user would."""

import json
import subprocess
from typing import Any


def attempt(*command: object, stdin: str | bytes = b"") -> subprocess.CompletedProcess[str]:
    # Text mode would translate line ends, which a test of a tokenizer must keep.
    result = subprocess.run(
        [str(word) for word in command],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        check=False,
    )
    return subprocess.CompletedProcess(
        result.args, result.returncode, result.stdout.decode(), result.stderr.decode()
    )


def run(*command: object, stdin: str | bytes = b"") -> subprocess.CompletedProcess[str]:
    """The command must succeed."""
    result = attempt(*command, stdin=stdin)
    assert result.returncode == 0, f"{result.args} ended with {result.returncode}:\n{result.stderr}"
    return result


def run_json(*command: object, stdin: str | bytes = b"") -> Any:
    return json.loads(run(*command, stdin=stdin).stdout)


def error_of(*command: object, stdin: str | bytes = b"") -> str:
    """The command must fail, by no signal, with no output and one line of error: that line."""
    result = attempt(*command, stdin=stdin)
    assert result.returncode > 0, f"{result.args} ended with {result.returncode}:\n{result.stderr}"
    assert result.stdout == ""
    errors = [line for line in result.stderr.splitlines() if line.startswith(f"{command[0]}: ")]
    assert errors == result.stderr.splitlines()[-1:] != [], result.stderr
    return errors[0]
