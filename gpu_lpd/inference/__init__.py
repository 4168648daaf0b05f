"""Scheduling of inference for concurrent callers."""
