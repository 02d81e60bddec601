"""Ways from states to sums, and from sums to weights."""
