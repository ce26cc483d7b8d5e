"""Real trainers for the system tests. `python -m tests.support.trainers` installs them; so does their first use."""

from tests.support.trainers.coqui import coqui_command, coqui_data, coqui_python
from tests.support.trainers.install import trainer_environment
from tests.support.trainers.modern import modern_python

__all__ = ["coqui_command", "coqui_data", "coqui_python", "modern_python", "trainer_environment"]
