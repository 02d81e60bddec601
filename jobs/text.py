"""Adapt a causal language model to any corpus, and register the weights."""

import argparse
from typing import Any

from faast_core.catalog import DEFAULT_LANGUAGE_MODEL, KINDS
from jobs import options, shell


def configure(
    parser: argparse.ArgumentParser,
    title: str = "text",
    data: str | None = None,
    cpu_limits: tuple[int, int] | None = None,
) -> None:
    # A preset passes its title, its data, and the token budgets for a machine with no GPU.
    add = parser.add_argument
    add("--data", default=data, required=data is None, help=options.DATA_HELP)
    add("--model", help=f"Hub id or folder (default: {DEFAULT_LANGUAGE_MODEL})")
    add("--method", choices=KINDS["text"].methods)
    add("--name", help=f"registered model name (default: {title}-MODEL)")
    add("--from", dest="start", metavar="URI", help="continue from these weights")
    add("--rounds", type=int, help="default: 8; with 1, weights merge and forget exactly")
    add("--decay", type=float, help="factor on old sums each round (0.5; 1 with --rounds 1)")
    add("--max-tokens", type=options.limit, metavar="N", help="learn from the first N, or `all`")
    options.add_checks(parser)
    options.add_reading(parser)
    options.add_compute(parser)

    def learn(args: argparse.Namespace) -> dict[str, Any]:
        from faast_core.learning import Settings
        from pipelines.run import Job, Limits, run_job

        unlimited = args.max_tokens is None and args.max_test_tokens is None
        job = Job(
            title=title,
            task="text",
            inputs=options.inputs(args, local_name=title if args.data == data else None),
            default_model=DEFAULT_LANGUAGE_MODEL,
            model=args.model,
            method=args.method,
            name=args.name,
            start=args.start,
            settings=Settings(rounds=args.rounds, decay=args.decay, seed=args.seed),
            limits=Limits(args.max_tokens or None, args.max_test_tokens or None),
            cpu_limits=Limits(*cpu_limits) if cpu_limits and unlimited else None,
            compute=options.compute(args),
        )
        return shell.summarise(run_job(job, shell.STARTED))

    shell.action(parser, learn)


if __name__ == "__main__":
    shell.main(configure)
