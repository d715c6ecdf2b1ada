"""Builds one plugin. Each `setup.py` runs this file by path; it never imports torch."""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

SHARED = Path(__file__).resolve().parents[1]

if TYPE_CHECKING:
    import kernelyard_toolkit as toolkit
else:  # this folder is not on sys.path
    from types import SimpleNamespace

    toolkit = SimpleNamespace(**runpy.run_path(str(SHARED / "tools" / "kernelyard_toolkit.py")))

# In link order. The linker keeps the first copy of an inline function, which must be the one that
# every processor can run.
X86_LEVELS = [["-march=x86-64"], ["-march=x86-64-v3"], ["-march=x86-64-v4"]]
CXX_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-fopenmp", "-Wall", "-Wextra"]
CPU_FLAGS = ["-ffp-contract=fast", "-fno-math-errno"]
NVCC_FLAGS = ["-std=c++17", "-O3", "--threads=0", "-Xfatbin=-compress-all"]
NVCC_FLAGS += ["-Xcompiler=-fPIC,-fvisibility=hidden", "-Wno-deprecated-gpu-targets"]
LITTER = shutil.ignore_patterns("__pycache__")


def flags_from(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def run(command: list[str]) -> None:
    print(shlex.join(command), flush=True)
    if subprocess.run(command).returncode:
        raise toolkit.BuildError(f"this command failed: {shlex.join(command)}")


def compile_module(output: Path, workspace: Path) -> None:
    """Compiles all of ./csrc afresh: setuptools' own cache does not notice a changed header."""
    import pybind11

    cxx = flags_from("CXX") or ["g++"]
    if not shutil.which(cxx[0]):
        raise toolkit.BuildError(f"no C++ compiler {cxx[0]!r}: install g++ 11 or later, or set CXX")
    csrc = Path("csrc").resolve()
    common = [f"-I{SHARED / 'include'}", f"-I{csrc}"]
    gpu_jobs: list[list[str]] = []
    libraries = ["-pthread"]
    if toolkit.cuda_wanted():
        cuda = toolkit.Toolkit()
        common.append(f'-DKERNELYARD_CUDA_ARCHS="{cuda.describe_archs()}"')
        nvcc = [str(cuda.nvcc), f"-ccbin={cxx[-1]}", *NVCC_FLAGS, *cuda.gencode_flags(), *common]
        sources = sorted([*csrc.glob("cuda/*.cu"), *SHARED.glob("src/*.cu")])
        gpu_jobs = [[*nvcc, str(source)] for source in sources]
        libraries += [str(cuda.static_runtime()), "-ldl", "-lrt"]

    host = [*cxx, *CXX_FLAGS, *flags_from("CXXFLAGS"), *common]
    levels = X86_LEVELS if platform.machine() == "x86_64" else [[]]
    python = ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]
    jobs = [[*host, *levels[0], *python, "-O2", str(csrc / "bindings.cpp")], *gpu_jobs]
    for level in levels:
        jobs += [[*host, *CPU_FLAGS, *level, str(cpp)] for cpp in sorted(csrc.glob("cpu/*.cpp"))]

    objects = [str(workspace / f"{number}.o") for number in range(len(jobs))]
    workers = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda job, target: run([*job, "-c", "-o", target]), jobs, objects))

    # A static libstdc++ frees the wheel from the build machine's GLIBCXX version.
    archive = subprocess.check_output([*cxx, "-print-file-name=libstdc++.a"], text=True).strip()
    if Path(archive).is_absolute():
        libraries.append("-static-libstdc++")
    link = ["-shared", "-fopenmp", f"-Wl,--version-script={SHARED / 'tools' / 'exports.map'}"]
    if not any(flag.startswith("-g") for flag in flags_from("CXXFLAGS")):
        link.append("-s")
    run([*cxx, *link, *flags_from("LDFLAGS"), *objects, *libraries, "-o", str(output)])


def package_folder() -> Path:
    (init,) = Path("src", "kernelyard").glob("*/__init__.py")
    return init.parent


class BuildExt(build_ext):
    def build_extension(self, ext: Extension) -> None:
        output = Path(self.get_ext_fullpath(ext.name))
        workspace = Path(self.build_temp)
        for folder in (output.parent, workspace):
            folder.mkdir(parents=True, exist_ok=True)
        compile_module(output, workspace)


class BuildPy(build_py):
    """Copies the shared runtime into the package. Editable installs use the link instead."""

    def run(self) -> None:
        package = package_folder()
        if self.editable_mode:
            if not (package / "_runtime").is_dir():
                raise toolkit.BuildError(
                    f"an editable install needs {package / '_runtime'} to be a symbolic link: "
                    "clone again with `git -c core.symlinks=true clone`, or install without -e"
                )
            super().run()
            return
        staged = Path(self.build_lib, "kernelyard", package.name)
        shutil.rmtree(staged, ignore_errors=True)  # or a deleted module would still ship
        super().run()
        shutil.copytree(SHARED / "runtime", staged / "_runtime", ignore=LITTER)


class Sdist(sdist):
    """Carries the shared code inside the archive."""

    def make_release_tree(self, base_dir: str | os.PathLike[str], files: list[str]) -> None:
        super().make_release_tree(base_dir, [f for f in files if "_runtime" not in Path(f).parts])
        for part in ("include", "runtime", "src", "tools"):
            target = Path(base_dir, "shared", part)
            shutil.copytree(SHARED / part, target, ignore=LITTER, dirs_exist_ok=True)


def setup_plugin() -> None:
    """Calls `setup` for the plugin in the working directory."""
    package = package_folder()
    inits = (init for init in package.rglob("__init__.py") if "_runtime" not in init.parts)
    folders = sorted(init.parent for init in inits)
    module = f"kernelyard.{package.name}"
    # As a setup requirement, the compiler joins the isolated environment only when it is needed.
    fetch_nvcc = toolkit.cuda_wanted() and not toolkit.system_nvcc()
    setup(
        package_dir={"": "src"},
        packages=[".".join(folder.parts[1:]) for folder in folders],
        package_data={module: ["py.typed", "*.pyi"]},
        include_package_data=False,
        ext_modules=[Extension(f"{module}._C", ["csrc/bindings.cpp"])],
        cmdclass={"build_ext": BuildExt, "build_py": BuildPy, "sdist": Sdist},
        setup_requires=toolkit.PYPI_COMPILER if fetch_nvcc else [],
    )
