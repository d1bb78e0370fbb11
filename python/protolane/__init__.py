"""Protobuf records to Arrow columns and Parquet files, on NVIDIA GPUs and on any CPU."""

import os
import sys
from pathlib import Path

from . import _native
from ._decoder import Decoder
from ._device import DeviceArray, DeviceTable
from ._errors import DataWarning, DecodeError, EncodeError, Error, FileError, GpuError, UsageError
from ._parquet import read_parquet, write_parquet
from ._polars import scan_polars
from ._scan import convert, scan
from ._stream import stream

__version__ = _native.VERSION
__all__ = [
    "DataWarning",
    "DecodeError",
    "Decoder",
    "DeviceArray",
    "DeviceTable",
    "EncodeError",
    "Error",
    "FileError",
    "GpuError",
    "UsageError",
    "convert",
    "read_parquet",
    "scan",
    "scan_polars",
    "stream",
    "write_parquet",
]

# This is where NVIDIA's wheels for CUDA 13 and 12 put NVRTC.
_native.look_for_nvrtc_in([Path(root, "nvidia", part, "lib") for root in sys.path for part in ["cu13", "cuda_nvrtc"]])
os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)
