"""`python -m gpuboost`, in the checkout and installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuboost import backends
from gpuboost.__main__ import main

CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_info_names_the_backend_and_the_reason(capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert re.search(f"backend +{backends.CHOICE.name}", printed)
    assert backends.CHOICE.reason in printed


def test_demo_learns(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert f"{backends.CHOICE.name} backend" in printed
    scores = [float(score) for score in re.findall(r"test \w+ (\S+)", printed)]
    assert len(scores) == 4
    assert min(scores[:2]) > 0.9
    assert min(scores[2:]) > 0.25


@pytest.mark.parametrize("name", ["numba", "cuda"])
def test_selftest_passes(switch_backend, capsys, name):
    switch_backend(name)
    assert main(["selftest"]) == 0
    assert capsys.readouterr().out.count("identical") >= 7


def test_selftest_notices_one_wrong_bit(switch_backend, monkeypatch, capsys):
    switch_backend("numba")
    add_trees = backends.load("numba").add_trees

    def slightly_wrong(bins, trees, margins):
        add_trees(bins, trees, margins)
        margins[0, 0] *= 1 + 2**-52

    monkeypatch.setattr(backends.load("numba"), "add_trees", slightly_wrong)
    assert main(["selftest"]) == 1
    assert "FAILED missing values" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_has_its_kernels_and_runs_without_numba(tmp_path, source):
    pytest.importorskip("hatchling")
    project, site = tmp_path / "project", tmp_path / "site"
    for name in ("gpuboost", "kernels"):
        shutil.copytree(
            CHECKOUT / name, project / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=project)
        (origin,) = (project / "dist").glob("*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for command in ("init",), ("add", "."), (*identity, "commit", "-m", "Copy"):
            run("git", *command, cwd=project)
        origin = f"git+{project.as_uri()}"
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, origin)

    shipped = {path.name for path in (site / "gpuboost" / "kernels").iterdir()}
    assert shipped == {path.name for path in (CHECKOUT / "kernels").iterdir()}
    script = (
        "import sys; sys.modules['numba'] = None; import gpuboost;"
        "from gpuboost.__main__ import main; print(gpuboost.__file__);"
        f"main([{'demo' if source == 'wheel' else 'info'!r}])"
    )
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "CUDA_VISIBLE_DEVICES": "",
        "GPUBOOST_BACKEND": "",
    }
    printed = run(sys.executable, "-c", script, cwd=tmp_path, env=environment)
    assert str(site) in printed
    assert ("numpy backend" if source == "wheel" else "Numba is not installed") in printed
