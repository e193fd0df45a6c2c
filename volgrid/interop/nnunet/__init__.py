"""nnU-Net 2: its trained models in `volgrid predict`, and its trainer on a store. See docs/nnunet.md."""
