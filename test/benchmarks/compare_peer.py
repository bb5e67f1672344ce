"""Measures moert and a llama.cpp build in turns, so that both meet the same machine and noise."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

PHASES = ("prefill", "decode")
MOERT = "moert"
# Only ik_llama.cpp has the switches after -fa: repacking, huge pages, and merged matrices.
SETTINGS = (
    "-fa 0",
    "-fa 1",
    "-fa 1 -rtr 1",
    "-fa 1 -thp 1",
    "-fa 1 -rtr 1 -thp 1",
    "-fa 1 -thp 1 -mqkv 1 -muge 1",
    "-fa 1 -rtr 1 -thp 1 -mqkv 1 -muge 1",
)

type Speeds = dict[str, float]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout
    except OSError as error:
        sys.exit(f"compare_peer: cannot run {words[0]}: {error.strerror}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"compare_peer: `{' '.join(words)}` failed:\n{error.stderr}")


def peer_settings(llama_bench: Path) -> list[str]:
    """Those of SETTINGS that this build has the switches for."""
    usage = output_of(llama_bench, "--help")
    return [
        setting for setting in SETTINGS if all(f"{flag}," in usage for flag in setting.split()[::2])
    ]


def measure_moert(arguments: argparse.Namespace) -> Speeds:
    command = [MOERT, "bench", arguments.model, "--text", arguments.text, "--json"]
    command += ["--device", "cpu", "--threads", arguments.threads]
    command += ["--prompt-tokens", arguments.prompt_tokens]
    command += ["--decode-tokens", arguments.decode_tokens, "--repetitions", arguments.repetitions]
    result = json.loads(output_of(*command))
    return {phase: result[f"{phase}_tokens_per_s"] for phase in PHASES}


def measure_peer(arguments: argparse.Namespace, setting: str) -> Speeds:
    command = [arguments.llama_bench, "-m", arguments.gguf, "-o", "json", *setting.split()]
    command += ["-ngl", 0, "-t", arguments.threads, "-r", arguments.repetitions]
    command += ["-p", arguments.prompt_tokens, "-n", arguments.decode_tokens]
    return {
        "prefill" if test["n_prompt"] else "decode": statistics.median(test["samples_ts"])
        for test in json.loads(output_of(*command))
    }


def compare(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    settings = peer_settings(arguments.llama_bench)
    runs: dict[str, list[Speeds]] = defaultdict(list)
    for turn, setting in itertools.product(range(arguments.rounds), settings):
        print(
            f"round {turn + 1} of {arguments.rounds}: moert, then peer {setting}", file=sys.stderr
        )
        runs[MOERT].append(measure_moert(arguments))
        runs[setting].append(measure_peer(arguments, setting))

    report = {}
    for phase in PHASES:
        peer = {name: statistics.median(run[phase] for run in runs[name]) for name in runs}
        ours = peer.pop(MOERT)
        best = max(peer, key=peer.__getitem__)
        report[phase] = {
            "moert_tokens_per_s": ours,
            "peer_tokens_per_s": peer[best],
            "ratio": ours / peer[best],
            "peer_setting": best,
            "peer_by_setting": peer,
        }
    return report


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a compiled model")
    parser.add_argument("--text", type=Path, required=True, help="a file of real text")
    parser.add_argument("--llama-bench", type=Path, required=True, help="the peer's program")
    parser.add_argument("--gguf", type=Path, required=True, help="the same model, for the peer")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt-tokens", type=positive, default=512)
    parser.add_argument("--decode-tokens", type=positive, default=128)
    parser.add_argument("--repetitions", type=positive, default=3, help="timed runs in a turn")
    parser.add_argument("--rounds", type=positive, default=3, help="turns for each setting")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    arguments.llama_bench = arguments.llama_bench.absolute()

    report = compare(arguments)
    if arguments.json:
        print(json.dumps({"threads": arguments.threads, **report}))
        return
    print(f"| {arguments.threads} threads | moert, tok/s | peer, tok/s | ratio | peer's best |")
    print("|---|---|---|---|---|")
    tokens = {"prefill": arguments.prompt_tokens, "decode": arguments.decode_tokens}
    for phase, row in report.items():
        print(
            f"| {phase} {tokens[phase]} "
            f"| {row['moert_tokens_per_s']:.1f} | {row['peer_tokens_per_s']:.1f} "
            f"| {row['ratio']:.2f} | {row['peer_setting']} |"
        )


if __name__ == "__main__":
    main()
