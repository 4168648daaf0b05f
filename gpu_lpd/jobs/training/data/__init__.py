"""Training data: annotated scenes, augmentation and synthetic plates."""
