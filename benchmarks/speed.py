"""A `text` job's `learn_tokens_per_second` against PEFT LoRA's, on the same data and cores."""

import argparse
import os
import subprocess
import sys

from benchmarks.job import run_job
from faast_core.catalog import KINDS
from pipelines.shape import ALLOCATOR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default=KINDS["text"].model)
    parser.add_argument("--lora-tokens", type=int, help="time LoRA on this many (default: all)")
    args, job_options = parser.parse_known_args()
    options = f"--data={args.data}", f"--model={args.model}", "--max-test-tokens=1024"
    metrics = run_job("text", *options, *job_options)["metrics"]
    ours, tokens = metrics["learn_tokens_per_second"], int(metrics["tokens"])
    timed = args.lora_tokens or tokens
    command = [sys.executable, "-m", "benchmarks.lora", args.model, args.data, str(timed)]
    lora = float(subprocess.check_output(command, env=os.environ | ALLOCATOR).split()[-1])
    print(f"FAAST {ours:,.0f} tokens a second on {tokens:,}; LoRA {lora:,.0f} on {timed:,}")
    print(f"ratio: {ours / lora:.2f}")


if __name__ == "__main__":
    main()
