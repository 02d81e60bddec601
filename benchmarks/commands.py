"""Wall seconds of small commands, with a new store and the models cached."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.job import print_table
from tests import tiny


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "notes.txt").write_text(tiny.text(3, 50_000))
        with (folder / "rows.csv").open("w", newline="") as file:
            rows = ((text[:120], f"class {i % 4}") for i, text in enumerate(tiny.documents(100)))
            csv.writer(file).writerows([("text", "label"), *rows])
        commands = {
            "--help": [],
            "classify": ["--data=rows.csv", "--name=rows"],
            "text": ["--data=notes.txt", "--name=notes"],
            "show": [],
            "generate": ["models:/notes/1", "The"],
            "predict": ["models:/rows/1", "--data=rows.csv", "--output=labels.csv"],
            "evaluate": ["models:/rows/1", "--data=rows.csv"],
            "export": ["models:/notes/1", "--output=exported"],
        }
        seconds, faast = {}, Path(sys.executable).with_name("faast")
        for command, options in commands.items():
            started, environment = time.perf_counter(), os.environ | {"FAAST_HOME": name}
            quiet = subprocess.DEVNULL
            subprocess.run(
                [faast, command, *options], cwd=folder, env=environment, stdout=quiet, check=True
            )
            seconds[command] = time.perf_counter() - started
    print_table({"seconds": seconds})


if __name__ == "__main__":
    main()
