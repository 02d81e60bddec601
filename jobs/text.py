"""Adapt a causal language model (GPT-2 by default) to any corpus, and register the weights."""

import argparse
from dataclasses import replace
from typing import Any

from jobs import options, shell


def configure(
    parser: argparse.ArgumentParser,
    title: str = "text",
    data: str | None = None,
    cpu_limits: tuple[int, int] | None = None,
) -> None:
    # A preset passes its title, its data, and the token budgets for a machine with no GPU.
    parser.add_argument("--data", default=data, required=data is None, help=options.DATA_HELP)
    parser.add_argument("--rounds", type=int, help="default: 8; with 1, merge and forget are exact")
    options.add_learning(parser, "text", "tokens")
    options.add_reading(parser, "text")

    def learn(args: argparse.Namespace) -> dict[str, Any]:
        from pipelines.run import Limits, run_job

        inputs = options.inputs(args, local_name=title if args.data == data else None)
        job = options.job(args, title, ("text",), inputs)
        if cpu_limits and args.limit is None and args.test_limit is None:
            job = replace(job, cpu_limits=Limits(*cpu_limits))
        return shell.summarise(run_job(job, shell.STARTED))

    shell.action(parser, learn)


if __name__ == "__main__":
    shell.main(configure)
