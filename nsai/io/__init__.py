"""Files in and out: the data folder, downloads, archives, tables, images, caches and checkpoints."""
