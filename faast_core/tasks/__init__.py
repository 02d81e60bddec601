"""Frozen models, each with one kind of record."""
