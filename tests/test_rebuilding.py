"""A second build compiles only what a change affects."""

import shutil
import sys

import pytest

from kernelyard_testing.processes import run

# In place of a plugin's own sources, so that a whole build takes seconds.
SMALL_SOURCES = {
    "own.h": "inline int own() { return 1; }",
    "bindings.cpp": """
        #include "dlpack/dlpack.h"
        #include "pybind11/conduit/wrap_include_python_h.h"
        extern "C" __attribute__((visibility("default"))) void PyInit__C() {}""",
    "cpu/uses_own.cpp": '#include "own.h"',
    "cpu/nested/uses_shared.cpp": '#include "kernelyard/common.h"',
    "cuda/uses_own.cu": '#include "own.h"',
}


@pytest.fixture
def users_of_own(own_nvcc, monkeypatch):
    """The sources that include own.h. The build has CUDA where that needs no download."""
    monkeypatch.setenv("KERNELYARD_CUDA", "1" if own_nvcc else "0")
    return {"uses_own.cpp", "uses_own.cu"} if own_nvcc else {"uses_own.cpp"}


@pytest.fixture
def package(sources):
    package = sources / "packages" / "addernet"
    shutil.rmtree(package / "csrc")
    for file in (sources / "shared" / "src").glob("*.cu"):
        file.unlink()
    for name, text in SMALL_SOURCES.items():
        (package / "csrc" / name).parent.mkdir(parents=True, exist_ok=True)
        (package / "csrc" / name).write_text(text + "\n")
    return package


def compiled_by(*command, package, **variables):
    """Runs a build, and returns the names of the sources whose objects it wrote."""

    def objects():
        return {file: file.stat().st_mtime_ns for file in (package / "build").rglob("*.o")}

    before = objects()
    run(
        *(sys.executable, *command),
        cwd=package,
        KERNELYARD_BUILD_DIR=None,
        TORCH_CUDA_ARCH_LIST="9.0",
        **variables,
    )
    written = [file for file, time in objects().items() if before.get(file) != time]
    return {file.name.rsplit(".", 2)[0] for file in written}  # each is SOURCE.DIGEST.o


def append(file, text):
    file.write_text(file.read_text() + text)


def test_a_change_to_python_compiles_nothing(package, tmp_path, users_of_own):
    """Even though each isolated build gets its libraries' headers in a new folder."""
    install = "-m", "pip", "install", "--no-deps", "--upgrade", f"--target={tmp_path / 'site'}", "."
    assert compiled_by(*install, package=package) == users_of_own | {
        "bindings.cpp",
        "uses_shared.cpp",
    }
    append(package / "src/kernelyard/addernet/models.py", "# edited\n")
    assert not compiled_by(*install, package=package)
    assert (tmp_path / "site/kernelyard/addernet/models.py").read_text().endswith("# edited\n")


def test_a_change_to_a_header_or_a_flag_compiles_its_users(package, sources, users_of_own):
    def compiled(**variables):
        return compiled_by("setup.py", "build_ext", package=package, **variables)

    assert compiled()
    append(package / "csrc/own.h", "// edited\n")
    assert compiled() == users_of_own
    append(sources / "shared/include/kernelyard/common.h", "// edited\n")
    assert compiled() == {"uses_shared.cpp"}
    assert compiled(CXXFLAGS="-DOTHER") == {"bindings.cpp", "uses_own.cpp", "uses_shared.cpp"}
    assert not compiled()  # the objects of the first flags were kept
