"""nnU-Net's trained models: their folders, and their way from a scan to windows and back."""
