"""Every task of the project. Plain `nox` lints, type-checks and tests; `nox -l` lists the rest.

The sessions share one environment under .nox/, so that torch is installed at most once. They
share one folder of objects too, so that each C++ or CUDA file is compiled only when it changes.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "typecheck", "test", "integration"]

PLUGINS = sorted(path.parent.name for path in Path("packages").glob("*/pyproject.toml"))
each_plugin = nox.parametrize("plugin", PLUGINS, ids=PLUGINS)

LINTERS = ["ruff==0.17.8", "clang-format==23.1.5", "import-linter==2.18"]
PYAV = "av>=18; python_version >= '3.11'"  # without it, the tests of video files skip
TEST_TOOLS = [
    "pytest>=8.4",
    "pytest-xdist>=3.6",
    PYAV,
    "numpy",
    "pillow>=10.1",
    "pycolmap>=4.2",
    "scipy",
    "tqdm",
    "zstandard",
]
BUILD_TOOLS = ["build", "setuptools>=77", "ninja", "pybind11>=3,<4", "apache-tvm-ffi>=0.1.15,<0.2"]
DEMO_LIBRARIES = ["laspy[lazrs]", "matplotlib", "mlxtend", "scikit-image", "tqdm"]
BUILD_SETTINGS = ["KERNELYARD_CUDA", "CUDA_HOME", "CXX", "CXXFLAGS", "LDFLAGS"]
OBJECTS = Path(os.environ.get("KERNELYARD_BUILD_DIR") or ".nox/objects").resolve()
MOST_TEST_WORKERS = 4
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
CUDA_12 = [
    "cuda-version=12.8",
    "cuda-nvcc-impl",
    "cuda-cudart-static",
    "cuda-cudart-dev",
    "cuda-cccl",
]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def ask(*command: str) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode else result.stdout.strip()


def installed_torch() -> tuple[str, str] | None:
    """A Python that has torch, and the folder that torch is in."""
    probe = "import importlib.util as u; print(u.find_spec('torch').origin)"
    for python in (sys.executable, shutil.which("python3") or "python3"):
        if origin := ask(python, "-c", probe):
            return python, str(Path(origin).parents[1])
    return None


def one_architecture() -> str:
    """The user's choice, else this machine's GPUs, else any one that proves the code compiles."""
    gpus = ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()
    return os.environ.get("TORCH_CUDA_ARCH_LIST") or " ".join(sorted(set(gpus))) or "9.0"


def sources_of(plugin: str) -> list[tuple[str, bytes]]:
    """All that goes into the plugin's wheel. A change installs it again, from the kept objects."""
    package = Path("packages", plugin)
    folders = [package / "csrc", package / "src", Path("shared")]
    files = [*package.glob("*"), *(file for folder in folders for file in folder.rglob("*"))]
    suffixes = {".cpp", ".cu", ".cuh", ".h", ".map", ".py", ".pyi", ".toml"}
    inputs = (file for file in files if file.suffix in suffixes and "testing" not in file.parts)
    return [(str(file), file.read_bytes()) for file in sorted(inputs)]


class Environment:
    def __init__(self, session: nox.Session, *requirements: str, torch: bool = True) -> None:
        self.session = session
        named = os.environ.get("KERNELYARD_TORCH")
        reused = None if named else installed_torch()
        base = reused[0] if reused else sys.executable
        self.root = Path(".nox", f"env-{digest(base, named, reused)}").resolve()
        self.python = str(self.root / "bin" / "python")
        if not (self.root / "bin" / "pip").exists():
            session.run(base, "-m", "venv", str(self.root))
        if reused:
            (site,) = self.root.glob("lib/python*/site-packages")
            (site / "reused-torch.pth").write_text(reused[1] + "\n")
        elif torch:
            requirements += (named or "torch",)
        self.pip_once(digest(requirements), "", *requirements)

    def pip_once(self, name: str, state: str, *arguments: str, **env: str) -> None:
        """Runs `pip install`, unless the last run of this name was for the same state."""
        stamp = self.root / f"{name}.stamp"
        if not stamp.exists() or stamp.read_text() != state:
            stamp.unlink(missing_ok=True)
            self.module("pip", "install", "--quiet", *arguments, **env)
            stamp.write_text(state)

    def with_plugins(self, *plugins: str) -> "Environment":
        archs = one_architecture()
        for plugin in plugins:
            state = digest(sources_of(plugin), archs, *map(os.environ.get, BUILD_SETTINGS))
            options = ("--no-deps", "--force-reinstall", f"./packages/{plugin}")
            self.pip_once(plugin, state, *options, TORCH_CUDA_ARCH_LIST=archs)
        return self

    def sanitized(self, plugin: str) -> Path:
        """A folder for PYTHONPATH, with a CPU build of the plugin under ASan and UBSan."""
        folder = self.root / "sanitized" / plugin
        options = ("--no-deps", "--upgrade", f"--target={folder}", f"./packages/{plugin}")
        flags = {"CXXFLAGS": f"{SANITIZERS} -O1 -g1", "LDFLAGS": SANITIZERS, "KERNELYARD_CUDA": "0"}
        self.pip_once(f"sanitized-{plugin}", digest(sources_of(plugin), flags), *options, **flags)
        return folder

    def module(self, *arguments: str, **env: str) -> None:
        env = {"KERNELYARD_BUILD_DIR": str(OBJECTS), **env}
        self.session.run(self.python, "-m", *arguments, env=env)

    def pytest_in_parallel(self, *arguments: str) -> None:
        """Runs a worker on each core, since most tests spend their time in one thread of Python.

        Each worker keeps two threads, so that the kernels' parallel code is still tested. Idle
        threads must then sleep, or they would spin on the cores of the other workers.
        """
        workers = min(len(os.sched_getaffinity(0)), MOST_TEST_WORKERS)
        self.module(
            *("pytest", "-q", f"--numprocesses={workers}", "--dist=loadgroup"),
            *arguments,
            *self.session.posargs,
            OMP_NUM_THREADS="2",
            OMP_WAIT_POLICY="passive",
            TORCHINDUCTOR_COMPILE_THREADS="1",  # or each process starts a pool that imports torch
        )


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, import-linter and clang-format. `-- --fix` rewrites the files."""
    # A copy beside the reused torch would satisfy pip, and leave no command in this environment.
    env = Environment(session, "--force-reinstall", *LINTERS, torch=False)
    fix = "--fix" in session.posargs
    env.module("ruff", "check", "--fix" if fix else "--no-fix")
    env.module("ruff", "format", *([] if fix else ["--check"]))
    # It reads the sources without running them, so it needs neither torch nor a build.
    sources = os.pathsep.join(f"packages/{plugin}/src" for plugin in PLUGINS)
    session.run(str(env.root / "bin" / "lint-imports"), "--no-cache", env={"PYTHONPATH": sources})
    folders = [Path("shared"), *Path("packages").glob("*/csrc")]
    files = [
        str(f) for d in folders for f in d.rglob("*") if f.suffix in (".cpp", ".cu", ".cuh", ".h")
    ]
    mode = ["-i"] if fix else ["--dry-run", "--Werror"]
    session.run(str(env.root / "bin" / "clang-format"), *mode, *files, log=False)


@nox.session
def typecheck(session: nox.Session) -> None:
    """Run mypy on everything but the tests."""
    env = Environment(
        session,
        "mypy==2.5.0",
        "nox",
        "types-setuptools",
        *TEST_TOOLS,
        *BUILD_TOOLS,
        *DEMO_LIBRARIES,
    )
    # By path: by name, mypy would pass over these in favour of the copies that tests install.
    packages = [f"packages/{plugin}/src/kernelyard/{plugin}" for plugin in PLUGINS]
    env.module("mypy", *packages, "benchmarks", "examples", "noxfile.py", "shared/tools")


@nox.session
@each_plugin
def test(session: nox.Session, plugin: str) -> None:
    """Test a plugin on the CPU, and on the GPU if there is one. Arguments go to pytest."""
    env = Environment(session, *TEST_TOOLS).with_plugins(plugin)
    env.pytest_in_parallel(f"packages/{plugin}/tests")


@nox.session
def integration(session: nox.Session) -> None:
    """Test the plugins together, their wheels, released files, the demo and the benchmark."""
    env = Environment(session, *TEST_TOOLS, *BUILD_TOOLS, *DEMO_LIBRARIES, "nox")
    env.with_plugins(*PLUGINS).pytest_in_parallel("tests")


@nox.session
def install(session: nox.Session) -> None:
    """Test the ways to install a plugin: alone, from an sdist, from Git, editable and by path."""
    env = Environment(session, *TEST_TOOLS, *BUILD_TOOLS)
    env.pytest_in_parallel("--install", "-m", "install", "tests/test_install.py")


@nox.session
@each_plugin
def sanitize(session: nox.Session, plugin: str) -> None:
    """Run the property tests on the CPU under ASan and UBSan. `-- --cases=N` runs more."""
    env, cxx = Environment(session, *TEST_TOOLS), os.environ.get("CXX") or "g++"
    # Python is not instrumented, so ASan must load first, with the library whose throws it hooks.
    first = [ask(*cxx.split(), f"-print-file-name=lib{name}.so") for name in ("asan", "stdc++")]
    env.module(
        *("pytest", "-q", "--capture=sys", f"packages/{plugin}/tests/test_properties.py"),
        *("-k", "not cuda", *session.posargs),
        PYTHONPATH=str(env.sanitized(plugin)),
        LD_PRELOAD=" ".join(first),
        ASAN_OPTIONS="detect_leaks=0",
        UBSAN_OPTIONS="print_stacktrace=1",
    )


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz our file parsers, a minute each. Arguments go to `python -m tests.fuzz`."""
    env = Environment(session, *TEST_TOOLS, "atheris>=3").with_plugins("splat_raster")
    env.module("tests.fuzz", *session.posargs, PYTHONPATH="shared/testing")


def cuda_12(session: nox.Session) -> dict[str, str]:
    """Variables that choose CUDA 12's compiler, whose code both 12's and 13's drivers run."""
    home = Path(".nox", "cuda12").resolve()
    chosen = Path(os.environ.get("CUDA_HOME", home), "bin", "nvcc")
    if os.environ.get("KERNELYARD_CUDA") == "0":
        return {}
    if "release 12" in ask(str(chosen), "--version"):
        return {"CUDA_HOME": str(chosen.parents[1])}
    if not chosen.exists() and "release 12" in ask("nvcc", "--version"):
        return {}
    if not (home / "bin" / "nvcc").exists():
        if not (conda := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)):
            session.warn("Without conda or a CUDA 12 nvcc, the wheels will need a CUDA 13 driver.")
            return {}
        channel = ("--override-channels", "--channel=conda-forge")
        session.run(conda, "create", "--yes", "--quiet", f"--prefix={home}", *channel, *CUDA_12)
    return {"CUDA_HOME": str(home)}


@nox.session
@each_plugin
def build(session: nox.Session, plugin: str) -> None:
    """Put an sdist, and a manylinux wheel for every GPU architecture, in dist/."""
    env = Environment(session, *BUILD_TOOLS, "auditwheel>=6.4", "patchelf", torch=False)
    with tempfile.TemporaryDirectory() as staged:
        env.module("build", f"--outdir={staged}", f"packages/{plugin}", **cuda_12(session))
        (wheel,), (sdist,) = (Path(staged).glob(kind) for kind in ("*.whl", "*.tar.gz"))
        for old in Path("dist").glob(f"kernelyard_{plugin}-*"):
            old.unlink()
        # The kernels use the OpenMP that torch has loaded; a copy would start a second pool.
        repair = ("repair", "--exclude=libgomp.so.1", "--wheel-dir=dist", str(wheel))
        env.module("auditwheel", *repair, PATH=f"{env.root / 'bin'}:{os.environ['PATH']}")
        shutil.copy(sdist, "dist")


@nox.session(requires=["build"])
def portability(session: nox.Session) -> None:
    """Check the wheels of `build` for every architecture and on the oldest and newest torch."""
    env = Environment(session, *TEST_TOOLS, *BUILD_TOOLS, "nvidia-cuda-cuobjdump")
    env.module("pytest", "-q", "--portability", "tests/test_portability.py", *session.posargs)


@nox.session
@each_plugin
def bench(session: nox.Session, plugin: str) -> None:
    """Time a plugin's kernels beside their peers. Arguments go to `python -m benchmarks`."""
    Environment(session, PYAV, "numpy").with_plugins(plugin).module(
        "benchmarks", plugin, *session.posargs
    )


@nox.session
@nox.parametrize("plugin", ["pipeline", *PLUGINS], ids=["pipeline", *PLUGINS])
def demo(session: nox.Session, plugin: str) -> None:
    """Run all plugins or one on real data, and save a picture. Arguments go to `-m examples`."""
    used = [plugin] if plugin in PLUGINS else PLUGINS
    env = Environment(session, *DEMO_LIBRARIES).with_plugins(*used)
    env.module("examples", plugin, *session.posargs)
