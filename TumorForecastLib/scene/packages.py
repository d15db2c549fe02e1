"""Installation of the Python packages that Slicer does not bundle."""

import threading
from importlib import invalidate_caches, metadata
from subprocess import CalledProcessError

import numpy as np
import slicer
import slicer.util
from packaging.requirements import Requirement
from packaging.version import Version

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.scene.dialogs import request_confirmation

_TORCH_SPECIFIER = ">=2.2"
_TORCH_REQUIREMENT = f"torch{_TORCH_SPECIFIER}"
REQUIREMENTS = (
    _TORCH_REQUIREMENT,
    "contourpy>=1.0",
    "fastcrc>=0.5",
    "filelock>=3.12",
    "Jinja2>=3.1",
    "matplotlib>=3.7",
    "msgspec>=0.19",
    "numba>=0.62",
    "numba<0.63; sys_platform == 'darwin' and platform_machine == 'x86_64'",
    "safetensors>=0.4",
    "tqdm>=4.66",
)
_NUMPY_1_REQUIREMENT = "numpy<2"
_FIRST_TORCH_FOR_NUMPY_2 = Version("2.3")
# pip_install processes Qt events, so a click can call the installer while it runs.
_install_lock = threading.Lock()


def list_unmet_requirements() -> list[str]:
    """List the requirements to install, with "numpy<2" if the installed torch needs it.

    Only metadata is read: importing torch into the GUI is slow, and fails on some systems.
    """
    invalidate_caches()
    requirements = list(REQUIREMENTS)
    torch_version = _get_installed_version("torch")
    if torch_version is not None and torch_version < _FIRST_TORCH_FOR_NUMPY_2:
        requirements.append(_NUMPY_1_REQUIREMENT)
    return [text for text in requirements if not _is_satisfied(Requirement(text))]


def install_requirements(confirm: bool = True) -> None:
    """Install the unmet requirements, after one confirmation dialog if `confirm` is set.

    Raises:
        InputError: The user declined, the installation failed, or Slicer must restart.
    """
    if not _install_lock.acquire(blocking=False):
        raise InputError("Python packages are being installed. Wait until that has finished.")
    try:
        if requirements := list_unmet_requirements():
            names = ", ".join(requirements)
            if confirm and not request_confirmation(
                f"TumorForecast needs these Python packages: {names}.\n\n"
                "Download and install them into Slicer now? This may take some minutes."
            ):
                raise InputError(f"TumorForecast cannot run without {names}.")
            _run_installers(requirements)
    finally:
        _install_lock.release()
    installed_version = _get_installed_version("numpy")
    if installed_version != Version(np.__version__):
        raise InputError(
            f"numpy was changed from {np.__version__} to {installed_version}. Restart Slicer."
        )


def _run_installers(requirements: list[str]) -> None:
    try:
        if _TORCH_REQUIREMENT in requirements:
            _install_torch()
        if pip_requirements := list_unmet_requirements():
            if _NUMPY_1_REQUIREMENT not in pip_requirements:
                # Without this pin, matplotlib upgrades numpy for every extension.
                pip_requirements.append(f"numpy=={_get_installed_version('numpy')}")
            slicer.util.pip_install(pip_requirements)
    except (CalledProcessError, ImportError, OSError, RuntimeError) as error:
        raise InputError(
            f"Installing {', '.join(requirements)} failed: {str(error).rstrip('.')}. Check the "
            "network connection and the disk space, and try again. The Python console has pip's log."
        ) from error


def _install_torch() -> None:
    try:
        import PyTorchUtils
    except ImportError:
        raise InputError(
            "The PyTorch extension is missing. Install it in the Extensions Manager, and restart Slicer."
        ) from None
    PyTorchUtils.PyTorchUtilsLogic().installTorch(
        askConfirmation=False, torchVersionRequirement=_TORCH_SPECIFIER
    )


def _is_satisfied(requirement: Requirement) -> bool:
    if requirement.marker is not None and not requirement.marker.evaluate():
        return True
    version = _get_installed_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _get_installed_version(name: str) -> Version | None:
    try:
        return Version(metadata.version(name))
    except metadata.PackageNotFoundError:
        return None
