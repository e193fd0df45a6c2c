"""Question files about scans: `volgrid questions` writes them, and `ask`, `score` and `sft` read them."""
