"""Find the registered versions that hold given data, and delete them."""

import numpy as np
import safetensors.numpy
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from faast_core.errors import FaastError
from faast_core.layout import LEDGER
from faast_core.ledger import Ledger
from pipelines import registry
from pipelines.tracking import open_store


def holding(data: Ledger, notes: list[str]) -> list[ModelVersion]:
    """Versions of any name that have seen some of `data`. Only their ledgers are downloaded."""
    found = []
    for version in registry.all_versions():
        try:
            ledger = Ledger(**safetensors.numpy.load(registry.read(version, LEDGER)))
        except FaastError:
            notes.append(f"{registry.uri_of(version)} does not open, so it could not be checked.")
            continue
        if np.isin(ledger.keys, data.keys).any():
            found.append(version)
    return found


def delete(versions: list[ModelVersion]) -> None:
    """MLflow's own deletions only hide things, so the files go too, and first."""
    client = open_store().client
    for version in versions:
        run = client.get_run(version.run_id or "").info
        files = get_artifact_repository(run.artifact_uri or "")
        for entry in files.list_artifacts(""):
            files.delete_artifacts(entry.path)
        client.delete_model_version(version.name, version.version)
        client.delete_run(run.run_id)
