import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests import tiny

# Ray in the test process itself stays on loopback, as it does in a job.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
    os.environ.pop(name, None)

# The tests run in two processes, whose threads are not to spin on each other's cores.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
torch.set_num_threads(max(1, torch.get_num_threads() // 2))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a small GPT-2."""
    return str(tiny.save(tiny.model("gpt2"), tmp_path_factory.mktemp("gpt2")))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FAAST_DATA"):
        pytest.skip("FAAST_DATA is not set")
    return Path(os.environ["FAAST_DATA"]).absolute()
