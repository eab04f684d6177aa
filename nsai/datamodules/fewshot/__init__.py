"""Few-shot data: the benchmarks, a folder a class, and learn2learn task sets."""
