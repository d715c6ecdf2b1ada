"""Builds one plugin. Each `setup.py` runs this file by path; it never imports torch."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

if os.name == "nt":
    sys.exit("error: Kernelyard does not build on Windows. Use WSL 2: run `wsl --install`.")

sys.path.insert(0, str(Path(__file__).resolve().parent))

import kernelyard_architectures as architectures
import kernelyard_ninja as ninja
import kernelyard_toolkit as toolkit
from kernelyard_compilers import HostCompiler, UnusableError

SHARED = Path(__file__).resolve().parents[1]

# In link order. The linker keeps the first copy of an inline function, which must be the one that
# every processor can run.
X86_LEVELS = [["-march=x86-64"], ["-march=x86-64-v3"], ["-march=x86-64-v4"]]
CXX_FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-fopenmp", "-Wall", "-Wextra"]
CPU_FLAGS = ["-ffp-contract=fast", "-fno-math-errno"]
NVCC_FLAGS = ["-std=c++17", "-O3", "--threads=0", "-Xfatbin=-compress-all"]
NVCC_FLAGS += ["-Xcompiler=-fPIC,-fvisibility=hidden", "-Wno-deprecated-gpu-targets"]
INCLUDES = ["-Ishared/include", "-Icsrc"]
# Each library of headers: the distribution that ships it, and that distribution's import name.
HEADER_LIBRARIES = {"pybind11": ("pybind11", "pybind11"), "dlpack": ("apache-tvm-ffi", "tvm_ffi")}
LITTER = shutil.ignore_patterns("__pycache__")


def flags_from(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def missing_requirement(distribution: str) -> SystemExit:
    return toolkit.BuildError(
        f"the build needs {distribution}: `pip install {distribution}`, or build with isolation"
    )


def mirror_sources(workspace: ninja.Workspace) -> None:
    workspace.mirror(Path("csrc"), "csrc")
    for part in ("include", "src"):
        workspace.mirror(SHARED / part, f"shared/{part}")
    for library, (distribution, module) in HEADER_LIBRARIES.items():
        spec = importlib.util.find_spec(module)  # importing tvm_ffi would import torch
        if spec is None or spec.origin is None:
            raise missing_requirement(distribution)
        workspace.mirror(Path(spec.origin).parent / "include" / library, f"libraries/{library}")


def host_compiler() -> HostCompiler:
    try:
        return HostCompiler()
    except UnusableError as error:
        raise toolkit.BuildError(
            f"the C++ compiler {os.environ.get('CXX') or 'g++'!r} {error}. "
            "Install g++ 11 or later, or set CXX"
        ) from None


def compile_module(output: Path, workspace: ninja.Workspace) -> None:
    """Compiles what has changed in ./csrc and in the shared code, and links the module."""
    compiler = host_compiler()
    cxx, cxx_version = compiler.command, compiler.version
    if not (ninja_path := ninja.find_ninja()):
        raise missing_requirement("ninja")
    mirror_sources(workspace)

    gpu_objects: list[str] = []
    cuda_macro: list[str] = []
    environment: dict[str, str] = {}
    libraries = ["-pthread"]
    if toolkit.cuda_wanted():
        cuda = toolkit.choose_nvcc(compiler, trials_folder(), plugin=package_folder().name)
        program, environment = cuda.invocation()
        requested = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
        archs = architectures.choose_archs(requested, cuda.known_archs())
        cuda_macro = [f'-DKERNELYARD_CUDA_ARCHS="{architectures.describe_archs(archs)}"']
        gencode = architectures.gencode_flags(archs)
        nvcc = [program, compiler.for_nvcc, *NVCC_FLAGS, *gencode, *INCLUDES]
        for source in workspace.files("csrc/cuda", "*.cu") + workspace.files("shared/src", "*.cu"):
            version = cuda.version + cxx_version
            gpu_objects.append(workspace.add_object(source, [*nvcc, *cuda_macro], version))
        libraries += [str(cuda.static_runtime), "-ldl", "-lrt"]

    host = [*cxx, *CXX_FLAGS, *flags_from("CXXFLAGS"), *INCLUDES]
    levels = X86_LEVELS if "__x86_64__" in compiler.macros else [[]]
    # Debian's pyconfig.h includes a file from /usr/include, where conda's g++ does not look.
    headers = Path(sysconfig.get_path("include"))
    python = ["-Ilibraries", "-isystem", str(headers), "-idirafter", str(headers.parent)]
    for_bindings = [*host, *levels[0], *python, *cuda_macro, "-O2"]
    objects = [workspace.add_object("csrc/bindings.cpp", for_bindings, cxx_version), *gpu_objects]
    for level in levels:
        for source in workspace.files("csrc/cpu", "*.cpp"):
            objects.append(workspace.add_object(source, [*host, *CPU_FLAGS, *level], cxx_version))

    # A static libstdc++ frees the wheel from the build machine's GLIBCXX version.
    archive = subprocess.check_output([*cxx, "-print-file-name=libstdc++.a"], text=True).strip()
    if Path(archive).is_absolute():
        libraries.append("-static-libstdc++")
    linker = [*cxx, "-shared", "-fopenmp", *flags_from("LDFLAGS")]
    if not any(flag.startswith("-g") for flag in flags_from("CXXFLAGS")):
        linker.append("-s")
    module = workspace.add_library(objects, linker, libraries, script="shared/src/exports.map")
    if not workspace.build(ninja_path, environment):
        raise toolkit.BuildError("compiling failed; the compiler's own messages are above")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.unlink(missing_ok=True)  # a running program may have the old file mapped
    shutil.copy(module, output)


def package_folder() -> Path:
    (init,) = Path("src", "kernelyard").glob("*/__init__.py")
    return init.parent


def kept_folder() -> Path:
    return Path(os.environ.get("KERNELYARD_BUILD_DIR") or "build/native").resolve()


def trials_folder() -> Path:
    return kept_folder() / "trials"


class BuildExt(build_ext):
    def build_extension(self, ext: Extension) -> None:
        with ninja.Workspace(kept_folder() / package_folder().name) as workspace:
            compile_module(Path(self.get_ext_fullpath(ext.name)), workspace)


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
    setup(
        package_dir={"": "src"},
        packages=[".".join(folder.parts[1:]) for folder in folders],
        package_data={module: ["py.typed", "*.pyi"]},
        include_package_data=False,
        ext_modules=[Extension(f"{module}._C", ["csrc/bindings.cpp"])],
        cmdclass={"build_ext": BuildExt, "build_py": BuildPy, "sdist": Sdist},
        # As a setup requirement, the compiler joins the isolated environment only when needed.
        setup_requires=toolkit.requirements_to_fetch(trials_folder()),
    )
