import importlib.util

import pytest

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton, which is for Linux")
# The interpreter computes with NumPy, which warns of the infinities and NaNs that a GPU makes silently.
INTERPRETED = [pytest.mark.triton, needs_triton, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
