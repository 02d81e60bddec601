"""Options that several entry points take, and the settings that they become."""

import argparse
from typing import TYPE_CHECKING

from jobs import shell

if TYPE_CHECKING:
    from pipelines.inputs import Inputs
    from pipelines.operations import Request
    from pipelines.session import Compute

DATA_HELP = "file, folder, glob, URL, or Hub id as owner/name[:config]"
URI_HELP = "models:/NAME/VERSION, models:/NAME@ALIAS or a folder"
ALL = 0
"""What `all` parses to."""


def limit(text: str) -> int:
    if text.lower() == "all":
        return ALL
    if not (digits := text.replace(",", "").replace("_", "")).isdecimal() or not int(digits):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0, nor `all`")
    return int(digits)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text-column", metavar="NAME", help="if its name is not obvious")
    parser.add_argument("--encoding", help="of text files that are not UTF-8")


def add_test_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-test-tokens", type=limit, metavar="N", help="score the first N, or `all`"
    )


def add_checks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--validation", metavar="DATA", help="search the step size on this")
    parser.add_argument("--test", metavar="DATA", help="score base and adapted on this")
    parser.add_argument("--seed", type=seed, default=0, help="for shuffling and holding out")
    add_test_limit(parser)


def add_compute(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="default: one a GPU, or what suits the CPUs")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")


def inputs(args: argparse.Namespace, local_name: str | None = None) -> "Inputs":
    from pipelines.inputs import Inputs

    given = vars(args)
    columns = {k.removesuffix("_column"): v for k, v in given.items() if k.endswith("_column")}
    named = {name: given.get(name) for name in ("data", "validation", "test", "encoding")}
    return Inputs(**named, columns=columns, local_name=local_name)


def compute(args: argparse.Namespace) -> "Compute":
    from pipelines.session import Compute

    return Compute(workers=args.workers, device=args.device)


def request(args: argparse.Namespace) -> "Request":
    from pipelines.operations import Request

    return Request(
        inputs=inputs(args),
        name=vars(args).get("name"),
        test_limit=args.max_test_tokens or None,
        seed=vars(args).get("seed", 0),
        started=shell.STARTED,
    )
