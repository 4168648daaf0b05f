"""The built-in models, as `.npz` files."""
