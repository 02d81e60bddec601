"""Adapt GPT-2 to WikiText-103 with the paper's protocol, and register the weights."""

import argparse

from jobs import shell, text


def configure(parser: argparse.ArgumentParser) -> None:
    text.configure(
        parser,
        title="wikitext",
        data="Salesforce/wikitext:wikitext-103-raw-v1",
        cpu_limits=(32768, 16384),
    )


if __name__ == "__main__":
    shell.main(configure)
