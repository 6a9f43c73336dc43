"""Real data that is not part of the project. Tests that need it skip where it is absent."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
LFW = SHARED / "data" / "lfw"
VOXCELEB = SHARED / "data" / "voxceleb"

needs_shared = pytest.mark.skipif(not LFW.is_dir(), reason="the LFW and VoxCeleb data in ../shared is absent")
