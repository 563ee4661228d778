"""Packaging. `symbols/` is at the top of the repository but installs inside the package."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
SERVE = ["aiohttp>=3.14", "multi-model-server>=1.1.11", "model-archiver>=1.0.3"]
# ONNX Runtime has no build for Python 3.15. Without it, exports are written but cannot be run.
ONNX = ["onnx>=1.24", 'onnxruntime>=1.32; python_version < "3.15"']
# What mxnet-cu112 links against, apart from the driver.
CUDA = [
    "nvidia-cudnn-cu11>=8.9,<9",
    *(
        f"nvidia-{name}-cu11"
        for name in ("cuda-runtime", "cuda-nvrtc", "cublas", "cusolver", "cufft", "curand", "nccl", "nvtx")
    ),
]

setup(
    name="refinedet-gluon",
    version=runpy.run_path(str(HERE / "refinedet_gluon" / "__init__.py"))["__version__"],
    description="The RefineDet object detector on MXNet Gluon: train, evaluate and deploy",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=sorted({*find_packages(include=["refinedet_gluon*"]), "refinedet_gluon.symbols"}),
    package_dir={"refinedet_gluon.symbols": "symbols"},
    package_data={
        "refinedet_gluon": ["py.typed"],
        "refinedet_gluon.evaluation.report": ["*.css", "*.js"],
        "refinedet_gluon.weights": ["*.params", "*.md"],
    },
    # MXNet pins numpy<2, so the user installs it with --no-deps, and what it imports is listed here.
    install_requires=[
        "anyascii>=0.3",
        "av>=19.2",
        "gluoncv==0.10.5.post0",
        "graphviz>=0.21",  # for MXNet
        "huggingface_hub>=2.9",
        "lxml>=6",
        "matplotlib>=3.11",
        "numpy>=2.6",
        "opencv-python>=5.1",
        "pillow>=13.1",
        "pillow-heif>=1.10",
        "protobuf>=7",
        "pycocotools>=2.0.11",
        "pyyaml>=6",
        "requests>=2.34",  # for MXNet
        "safetensors>=0.8",
        "setuptools>=84",  # for MXNet, which imports distutils
        "tensorboardX>=2.6.5",
        "tqdm>=4.70",
    ],
    extras_require={
        "gpu": CUDA,
        "torch": ["torch>=2.11"],
        "serve": SERVE,
        "onnx": ONNX,
        "test": ["pytest>=9", "pytest-xdist", "mypy", "ruff", "types-PyYAML", *SERVE, *ONNX],
    },
    entry_points={"console_scripts": ["refinedet = refinedet_gluon.cli.main:main"]},
)
