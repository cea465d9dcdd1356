"""Compiles PyTorch code, up to whole training steps, for the CPU. docs/python.md is the manual."""

import torch  # noqa: F401  (a missing PyTorch is best reported before the extension asks for it)

from fulgurite._control.public import cond, scan, while_loop
from fulgurite._examine import Report, examine
from fulgurite._export import export, load_state, save_state
from fulgurite._function import Function, Stage, jit, last_traces
from fulgurite._native import VERSION as __version__
from fulgurite._native import TraceError

__all__ = [
    "Function",
    "Report",
    "Stage",
    "TraceError",
    "__version__",
    "cond",
    "examine",
    "export",
    "jit",
    "last_traces",
    "load_state",
    "save_state",
    "scan",
    "while_loop",
]
