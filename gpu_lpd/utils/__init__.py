"""Infrastructure that is independent of plates: atomic writes, prefetching and threading."""
