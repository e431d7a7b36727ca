"""Fast CPU kernels for neural networks. `monokern.torch` puts them under PyTorch, and `monokern.onnx` runs ONNX files."""

from monokern._native import __version__

__all__ = ["__version__"]
