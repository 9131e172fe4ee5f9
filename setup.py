"""Says which folder each package is in. Everything else about the package is in pyproject.toml.

The links in splitrec/ are only for tools that read a checkout. A zip, or a checkout on Windows, has none.
"""

from setuptools import find_packages, setup

FOLDERS = {
    "splitrec": "splitrec",
    "splitrec.client": "client/splitrec_client",
    "splitrec.model": "model",
    "splitrec.service": "service",
    "splitrec.training": "training",
}
packages = {f"{parent}.{name}" for parent, folder in FOLDERS.items() for name in find_packages(folder)}
setup(packages=sorted(packages | FOLDERS.keys()), package_dir=FOLDERS)
