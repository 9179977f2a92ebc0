"""maturin's build backend, after a step that it lacks: building tfport's other shared libraries into the package."""

import argparse
import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

ROOT = Path(__file__).resolve().parents[3]
FOLDER = ROOT / "crates/python/python/tfport/lib"


def add_libraries(profile: str) -> None:
    """A plain `cargo build` makes them all. Naming them would choose other features, and so compile everything again."""
    command = ["cargo", "build", "--locked", f"--profile={profile}", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    shutil.copy(ROOT / "crates/c/include/tfport.h", FOLDER)
    for message in map(json.loads, lines):
        if message.get("target", {}).get("name") in {"tfport_c", "tfport_ops", "triton_tfport"}:
            shutil.copy(message["filenames"][0], FOLDER)


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    """The libraries get the cargo profile that maturin is asked for."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    asked, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(config_settings))
    add_libraries(asked.profile)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
