"""Rendering of synthetic license plates and distractors."""
