import logging

from faast_core import progress
from tests.servers import wait_for


def test_a_log_says_what_is_going_on_before_a_slow_first_part_ends(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "faast")
    with progress.Progress("Evaluating", 2614, "examples"):
        wait_for(lambda: caplog.messages, 10)
    assert set(caplog.messages) == {"Evaluating: 0 of 2,614 examples"}
