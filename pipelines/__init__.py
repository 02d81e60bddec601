"""Data, Ray and MLflow around `faast_core`."""
