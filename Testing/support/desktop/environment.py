"""A test double for Slicer's Python environment: package metadata, pip and the PyTorch extension."""

import sys
from importlib import metadata
from subprocess import CalledProcessError
from types import SimpleNamespace

import numpy as np
import slicer.util
from packaging.requirements import Requirement

UNBUNDLED_PACKAGES = (
    *("torch", "contourpy", "fastcrc", "filelock", "Jinja2"),
    *("matplotlib", "msgspec", "numba", "safetensors", "tqdm"),
)


class PythonEnvironment:
    """Starts as a new Slicer does. `versions` has the installed packages, and nothing is downloaded."""

    def __init__(self, monkeypatch):
        self.versions = {"numpy": np.__version__}
        self.available_torch_version = "2.9.0+cpu"
        self.is_offline = False
        self.pip_calls = []
        self.on_pip_started = lambda: None
        monkeypatch.setattr(metadata, "version", self._get_version)
        monkeypatch.setattr(slicer.util, "pip_install", self._run_pip)
        logic = SimpleNamespace(installTorch=self._install_torch)
        extension = SimpleNamespace(PyTorchUtilsLogic=lambda: logic)
        monkeypatch.setitem(sys.modules, "PyTorchUtils", extension)

    def _get_version(self, name):
        if name in UNBUNDLED_PACKAGES and name not in self.versions:
            raise metadata.PackageNotFoundError(name)
        return self.versions.get(name) or metadata.distribution(name).version

    def _install_torch(
        self, askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None
    ):
        Requirement(f"torch{torchVersionRequirement or ''}")
        self.versions["torch"] = self.available_torch_version

    def _run_pip(self, requirements):
        self.pip_calls.append(requirements)
        self.on_pip_started()  # pip_install processes Qt events
        if self.is_offline:
            raise CalledProcessError(1, "pip install")
        specifiers = {item.name: item.specifier for item in map(Requirement, requirements)}
        self.versions |= dict.fromkeys(specifiers.keys() - {"numpy"}, "99")
        if "numpy" not in specifiers:
            self.versions["numpy"] = "99"  # the latest matplotlib needs the latest numpy
        elif self.versions["numpy"] not in specifiers["numpy"]:
            self.versions["numpy"] = "1.26.4"
