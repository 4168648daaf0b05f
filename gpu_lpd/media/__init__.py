"""Image, video and label I/O, and the cropping, drawing and masking of plates."""
