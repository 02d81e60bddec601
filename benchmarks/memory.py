"""Peak summed PSS of a `text` job and its private Ray, on a corpus and on ten times as much."""

import argparse

from benchmarks.job import run_job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=65536)
    args, job_options = parser.parse_known_args()
    peaks = {}
    for tokens in (args.tokens, 10 * args.tokens):
        limits = f"--max-tokens={tokens}", "--max-test-tokens=8192"
        peaks[tokens] = run_job("text", *limits, *job_options, watch_memory=True)["peak_bytes"]
        print(f"{tokens:,} tokens: {peaks[tokens] / 1e9:.2f} GB", flush=True)
    small, large = peaks.values()
    print(f"growth: {large / small - 1:+.1%}")


if __name__ == "__main__":
    main()
