from pathlib import Path

import volgrid
from volgrid.cli.screen import say


def nnunet() -> None:
    """Print the folder in which nnU-Net finds VolgridTrainer, for its variable nnUNet_extTrainer."""
    say(str(Path(volgrid.__file__).parent / "interop/nnunet/trainers"))
