"""nnU-Net's trained models: their folders, and their way from a scan to windows and back.

Channels of one shape and spacing that are named `CASE_0000` and on lie on the same voxels, as in nnU-Net. Any others
are placed by their headers or their registration. A fold's own folder gives that fold alone.

- The crop, the normalisation, the resampling and the mirroring follow the plans and the checkpoint. Both nnU-Net's
  default resampling and its torch one are followed. Windows overlap by half.
- If the trainer is not installed, the network that the plans describe is used, provided that the weights fit it.
- A model of PNG pictures writes `CASE.png`. Three channels called R, G and B are one colour file.
- `--probabilities` writes NIfTI files, where nnU-Net writes `.npz`.
"""
