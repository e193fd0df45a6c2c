"""nnU-Net 2's trainer on a store. See docs/coming-from.md."""
