"""Choosing and building the version of leapnet that the gate compares against."""

import importlib.util
import io
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from bench.timing import cache_folder

ROOT = Path(__file__).parents[2]
PIN = Path(__file__).with_name("base_commit.txt")
_SOURCES = ("src", "csrc", "meson.build", "meson.options")


def git(*arguments):
    """Return what git prints, or None if it fails."""
    done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def choose(revision=None):
    """Return the commit named, else the merge base with main or, on main, the pinned one."""
    if revision is None:
        forks = (git("merge-base", "HEAD", main) for main in ("origin/main", "main"))
        fork = next(filter(None, forks), None)
        is_main = git("branch", "--show-current") == "main" or fork == git("rev-parse", "HEAD")
        revision = PIN.read_text().strip() if is_main or fork is None else fork
    commit = git("rev-parse", "--verify", f"{revision}^{{commit}}")
    if commit is None:
        sys.exit(f"The base {revision} is not in this clone. Fetch the history, or give --base.")
    return commit


def has_same_sources(commit):
    untracked = git("ls-files", "--others", "--exclude-standard", "--", *_SOURCES)
    return not untracked and git("diff", "--quiet", commit, "--", *_SOURCES) is not None


def build(commit):
    """Return a folder in which this commit's leapnet is installed, building it only once."""
    installed = cache_folder("base") / f"{commit}-{sysconfig.get_config_var('SOABI')}"
    if installed.exists():
        return installed
    print(f"Building {commit[:10]} into {installed}", flush=True)
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit], capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory(dir=installed.parent) as folder:
        source, target = Path(folder, "source"), Path(folder, "target")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(source)
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        if importlib.util.find_spec("mesonpy"):
            command.append("--no-build-isolation")  # The tools that built the head.
        subprocess.run([*command, "--target", target, source], check=True)
        target.rename(installed)
    return installed
