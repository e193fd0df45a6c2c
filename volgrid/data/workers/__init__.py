"""What a `DataLoader` and its worker processes need: shared memory, batches and epochs."""
