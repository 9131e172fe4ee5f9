"""What `make install` checks, and where it takes torch from."""

import runpy
import subprocess
import sys
from contextlib import nullcontext

import pytest

from harness import ROOT


@pytest.mark.parametrize(
    ("python", "machine", "problem"),
    [
        ((3, 11), "Linux x86_64 glibc 2.28", None),
        ((3, 14), "Darwin arm64 - 14.0", None),
        ((3, 10), "Linux x86_64 glibc 2.36", "Python 3.11 to 3.14"),
        ((3, 15), "Linux aarch64 glibc 2.36", "Python 3.11 to 3.14"),
        ((3, 12), "Linux x86_64 glibc 2.17", "glibc 2.28"),
        ((3, 12), "Linux x86_64 musl 1", "glibc 2.28"),
        ((3, 12), "Darwin x86_64 - 15.1", "Apple silicon"),
        ((3, 12), "Windows AMD64 - 11", "WSL"),
    ],
)
def test_a_platform_without_wheels_is_refused(monkeypatch, python, machine, problem):
    system, processor, library, version = machine.split()
    answers = {"system": system, "machine": processor, "libc_ver": (library, version), "mac_ver": (version,)}
    with pytest.raises(SystemExit, match=problem) if problem else nullcontext(), monkeypatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(f"platform.{name}", lambda answer=answer: answer)
        patch.setattr("sys.version_info", python)
        runpy.run_path(str(ROOT / ".ci/check-platform.py"))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyPI's torch has no CUDA libraries")
@pytest.mark.parametrize(
    ("refused", "variables", "sources"),
    [
        ("nothing", [], ["--no-index"]),
        ("--no-index", [], ["--no-index", "https://download.pytorch.org/whl/cpu"]),
        ("torch", [], ["--no-index", "https://download.pytorch.org/whl/cpu"]),
        ("nothing", ["TORCH_INDEX="], []),
    ],
)
def test_a_cpu_build_of_torch_is_installed_first(tmp_path, monkeypatch, refused, variables, sources):
    """A stand-in for pip notes each call, and fails those that have the refused word."""
    for name in ("MAKEFLAGS", "TORCH_INDEX"):
        monkeypatch.delenv(name, raising=False)
    pip, calls = tmp_path / "pip", tmp_path / "calls"
    pip.write_text(f'#!/bin/sh\necho "$@" >> {calls}\ncase "$*" in *{refused}*) exit 1; esac\n')
    pip.chmod(0o700)
    subprocess.run(["make", "install", "PYTHON=true", f"VENV={tmp_path}", f"BIN={tmp_path}", *variables], cwd=ROOT)
    assert [call.split()[-1] for call in calls.read_text().splitlines()] == [*sources, ".[train,dev]"]
