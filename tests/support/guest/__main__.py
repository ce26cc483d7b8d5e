"""`python -m tests.support.guest FOLDER [SCENE ...]` plays scenes and leaves their recordings in a new FOLDER."""

import sys
from pathlib import Path

from tests.support.guest.play import play

folder = Path(sys.argv[1]).resolve()
folder.mkdir()
print(play(folder, sys.argv[2:]))
