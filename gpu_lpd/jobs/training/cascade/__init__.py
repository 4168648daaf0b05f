"""Training of the default model: HOG templates and two networks (see docs/models.md).

`trainer` trains it from scratch, on `proposals` from augmented scenes. Only `trainer`,
`network_trainer`, `network` and `muon` need PyTorch; fine-tuning uses the other modules.
"""
