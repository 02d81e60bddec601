"""Adapt a frozen model with forward passes only."""
