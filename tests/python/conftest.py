import warnings
from collections.abc import Iterator

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded() -> Iterator[None]:
    torch.manual_seed(0)
    yield
    assert torch.is_grad_enabled()
    assert not torch.compiler.is_compiling()


@pytest.fixture
def traced(caplog: pytest.LogCaptureFixture) -> pytest.LogCaptureFixture:
    """Its `messages` say why functions were traced again."""
    caplog.set_level("INFO", "fulgurite")
    return caplog


@pytest.fixture
def may_run_in_pytorch():
    """For a test in a file that makes an error of that warning."""
    warnings.filterwarnings("ignore", ".*has run in PyTorch")
