"""Versions of leapnet in scratch folders, with as little compiling as their sources allow."""

import compileall
import hashlib
import importlib.metadata
import importlib.util
import io
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from bench.timing import cache_folder

ROOT = Path(__file__).parents[2]
SOURCES = ("src", "csrc", "meson.build", "meson.options")
COMPILER = shlex.split(os.environ.get("CC", "cc"))
_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def git(*arguments):
    """Return what git prints."""
    done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)
    if done.returncode:
        sys.exit(f"git {arguments[0]} failed. Has this clone its history?\n{done.stderr.decode()}")
    return done.stdout


def has_same_sources(commit):
    """Say whether a commit's sources are those of the working tree."""
    paths = ("--", *SOURCES, f":!*{_SUFFIX}")
    is_new = git("ls-files", "--others", "--exclude-standard", *paths)
    return not is_new and not git("diff", "--name-only", commit, *paths)


def committed_head():
    """Return the last commit, if it has the working tree's sources."""
    if not has_same_sources("HEAD"):
        sys.exit(f"A base is a commit, so first commit the changes to {', '.join(SOURCES)}.")
    return git("rev-parse", "--short=10", "HEAD").decode().strip()


def export(folder, commit=None):
    """Fill a folder with the sources of a commit, or of the working tree, and return it."""
    if commit is None:
        ignored = shutil.ignore_patterns("__pycache__", f"*{_SUFFIX}")
        for name in SOURCES:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, folder / name, ignore=ignored)
            else:
                shutil.copy(ROOT / name, folder / name)
    else:
        with tarfile.open(fileobj=io.BytesIO(git("archive", commit, *SOURCES))) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)
    return folder


def build(folder):
    """Make ``folder/src`` importable, and return the folder.

    An extension whose sources are the working tree's is the installed one. Others are compiled
    once, and kept.
    """
    installed, cache, origins = fingerprints(ROOT), cache_folder("extensions"), {}
    for module, fingerprint in fingerprints(folder).items():
        is_installed = installed.get(module) == fingerprint
        origins[module] = _installed(module) if is_installed else cache / fingerprint
    if missing := {module: path for module, path in origins.items() if not path.exists()}:
        _compile(folder, missing)
    for module, origin in origins.items():
        shutil.copy(origin, folder / "src" / (module.replace(".", "/") + _SUFFIX))
    compileall.compile_dir(folder / "src", stripdir=folder, quiet=1)
    return folder


def fingerprints(folder):
    """Return for each extension a hash of all that goes into it."""
    source = folder / "src"
    headers = list(source.rglob("*.pxd"))
    shared = {*folder.glob("meson.*"), *folder.glob("csrc/*")}
    shared |= {path for name in ("meson.build", "*.h", "*.pxi") for path in source.rglob(name)}
    tools = [_SUFFIX, subprocess.check_output([*COMPILER, "--version"])]
    tools += map(importlib.metadata.version, ("Cython", "numpy"))

    def with_headers(path, found):
        found.add(path)
        words = {path.stem}
        for line in path.read_text().splitlines():
            if "cimport" in line:
                words.update(line.replace(".", " ").replace(",", " ").split())
        for header in headers:
            if header.stem in words and header not in found:
                with_headers(header, found)
        return found

    def fingerprint(own):
        files = [(path.relative_to(folder), path.read_bytes()) for path in sorted(shared | own)]
        return hashlib.sha256(repr([tools, files]).encode()).hexdigest()

    return {"leapnet._cyutility": fingerprint(set())} | {
        ".".join(path.relative_to(source).with_suffix("").parts): fingerprint(
            with_headers(path, set())
        )
        for path in source.rglob("*.pyx")
    }


def _installed(module):
    if (spec := importlib.util.find_spec(module)) is None:
        sys.exit(f"The installed leapnet has no {module}. Install the working tree first.")
    return Path(spec.origin)


def _compile(folder, destinations):
    print(f"Compiling {len(destinations)} of a version's extensions.", flush=True)
    targets = {f"src/{name.rpartition('.')[2]}{_SUFFIX}": to for name, to in destinations.items()}
    tools = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    with tempfile.TemporaryDirectory(dir=cache_folder()) as output:
        # The option is the one that pip's build adds.
        setup = [sys.executable, "-m", "mesonbuild.mesonmain", "setup", "-Db_ndebug=if-release"]
        for command in [*setup, output, folder], ["ninja", "-C", output, *targets]:
            done = subprocess.run(
                command, env=os.environ | {"PATH": tools}, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"The build failed. It needs meson and ninja.\n{done.stdout}{done.stderr}")
        for target, destination in targets.items():
            Path(output, target).replace(destination)
