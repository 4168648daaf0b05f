"""The `paper` preset: one HOG template and a linear SVM (Prates et al., 2013)."""
