"""Reads a plan, deletes each of its waits in turn, and counts the races that moec-opt finds."""

import re
import subprocess
import sys

plan = sys.stdin.read()
waits = list(re.finditer(r" after %\d+", plan))
caught = 0
for wait in waits:
    result = subprocess.run(
        ["moec-opt", "--plan-verify"],
        input=plan[: wait.start()] + plan[wait.end() :],
        capture_output=True,
        text=True,
    )
    caught += result.returncode == 1 and "which it does not wait for" in result.stderr
print(f"{caught} of {len(waits)} deletions were caught")
