import re
import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "s2s/__init__.py").read_text(encoding="utf-8"))[0]
MODULES = runpy.run_path(str(HERE / "s2s/cli/commands.py"))["MODULES"]

setup(
    name="s2s",
    version=VERSION,
    description="Trains and runs recurrent sequence-to-sequence models; a successor to Sockeye 1's RNNs",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["s2s", "s2s.*"]),
    package_data={"s2s": ["py.typed"], "s2s.serve": ["page.html"], "s2s.backends.cpu": ["*.c", "*.h"]},
    install_requires=[
        "torch>=2.11",
        "defusedxml>=0.7",
        "numpy>=1.26",
        "openpyxl>=3.1",
        "py3langid>=0.3",
        "pycountry>=24.6",
        "pyyaml>=6.0",
        "rapidfuzz>=3.6",
        "sacrebleu>=2.4",
        "safetensors>=0.4",
        "sentencepiece>=0.2",
        "sentencex>=1.0",
        "tensorboard>=2.17.1",
        "tqdm>=4.66",
        "xopen>=2.0",
    ],
    extras_require={
        "export": ["onnx>=1.16", "onnxruntime>=1.18"],
        "plot": ["matplotlib>=3.8"],
        "serve": ["fastapi>=0.110", "httptools>=0.6.3", "pydantic>=2.6", "uvicorn>=0.29"],
        "dev": [
            "httpx",
            "hypothesis",
            "mypy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "selenium",
            "setuptools>=71",
            "triton>=3.6; sys_platform == 'linux' and platform_machine in 'x86_64 aarch64' and python_version < '3.15'",
            "types-defusedxml",
            "types-openpyxl",
            "types-PyYAML",
            "types-tqdm",
        ],
    },
    entry_points={
        "console_scripts": [
            "s2s = s2s.__main__:main",
            *(f"s2s-{command.replace('_', '-')} = {module}:main" for command, module in MODULES.items()),
            "s2s-init-embed = s2s.init_embedding:main",
        ]
    },
)
