"""High-level tasks built on `Detector`. Each CLI command calls one of them."""
