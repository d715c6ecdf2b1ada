"""Every task of the project. Plain `nox` runs those that CI does, and `nox -l` lists them all.

The sessions share one environment under .nox/, so that torch is installed at most once. They
share one folder of objects too, so that each C++ or CUDA file is compiled only when it changes.
"""

import atexit
import contextlib
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["head_start", "lint", "typecheck", "test", "integration", "docs"]

PLUGINS = sorted(path.parent.name for path in Path("packages").glob("*/pyproject.toml"))
each_plugin = nox.parametrize("plugin", PLUGINS, ids=PLUGINS)

LINTERS = ["ruff==0.17.8", "clang-format==23.1.5", "import-linter==2.18"]
PYAV = "av>=17.1"
TEST_TOOLS = [
    "pytest>=8.4",
    "pytest-xdist>=3.6",
    PYAV,
    "laspy[lazrs]",
    "matplotlib",
    "numpy",
    "onnxruntime",
    "onnxscript",
    "pillow>=10.1",
    "playwright",
    "pycolmap>=4.2",
    "pyproj",
    "scipy",
    "tifffile>=2024.8.10",
    "tqdm",
    "viser>=1.1.1",
    "zstandard",
]
ARM_TORCH = "torch==2.9.1"  # later releases for Arm are CUDA builds, of several GB
ARM_TEST_TOOLS = ["pytest>=8.4", "numpy", "pillow>=10.1", "scipy"]
TORCH_REQUIREMENTS = ["filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions"]
BUILD_TOOLS = ["build", "setuptools>=77", "ninja", "pybind11>=3,<4", "apache-tvm-ffi>=0.1.15,<0.2"]
DEMO_LIBRARIES = ["laspy[lazrs]", "matplotlib", "mlxtend", "scikit-image", "tqdm"]
COG = "cogapp>=3.5"
DOCS_TOOLS = [COG, "mkdocs>=1.6,<2", "mkdocstrings-python>=2"]
BUILD_SETTINGS = ["KERNELYARD_CUDA", "CUDA_HOME", "CXX", "CXXFLAGS", "LDFLAGS"]
OBJECTS = Path(os.environ.get("KERNELYARD_BUILD_DIR") or ".nox/objects").resolve()
MOST_TEST_WORKERS = 4
# Each card's compute capability, its bytes of shared memory for a block and an SM, and its SMs.
SMALL_GPUS = {"t4": ("7.5", "65536,65536", 40), "rtx": ("8.6", "101376,102400", 28)}
ARM_LIBRARIES = "/usr/aarch64-linux-gnu"  # where Debian's cross compiler has its glibc
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
# From conda-forge. Drivers of both CUDA 12 and 13 run this nvcc's code, and what this g++ links
# needs no glibc after 2.28.
WHEEL_COMPILERS = [
    "cuda-version=12.8",
    "cuda-nvcc-impl",
    "cuda-cudart-static",
    "cuda-cudart-dev",
    "cuda-cccl",
    "gxx=13",
    "sysroot_linux-64=2.28",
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
        # Most modules of these libraries are never imported, so compiling them all is wasted.
        lazily = [] if sys.dont_write_bytecode else ["--no-compile"]
        self.pip_once(digest(requirements), "", *lazily, *requirements)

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

    def variant(self, name: str, plugin: str, **settings: str) -> Path:
        """A folder for PYTHONPATH, with the plugin as it is built under these variables."""
        folder = self.root / name / plugin
        options = ("--no-deps", "--upgrade", f"--target={folder}", f"./packages/{plugin}")
        state = digest(sources_of(plugin), settings, *map(os.environ.get, BUILD_SETTINGS))
        self.pip_once(f"{name}-{plugin}", state, *options, **settings)
        return folder

    def module(self, *arguments: str, **env: str) -> None:
        env = {"KERNELYARD_BUILD_DIR": str(OBJECTS), **env}
        self.session.run(self.python, "-m", *arguments, env=env)

    def pytest_in_parallel(self, *arguments: str, **env: str) -> None:
        """Runs a worker on each core, since most tests spend their time in one thread of Python.

        Each worker keeps two threads, so that the kernels' parallel code is still tested. Idle
        threads must then sleep, or they would spin on the cores of the other workers.
        """
        workers = ("--numprocesses=logical", f"--maxprocesses={MOST_TEST_WORKERS}")
        self.module(
            *("pytest", "-q", *workers, "--dist=loadgroup"),
            *arguments,
            *self.session.posargs,
            OMP_NUM_THREADS="2",
            OMP_WAIT_POLICY="passive",
            TORCHINDUCTOR_COMPILE_THREADS="1",  # or each process starts a pool that imports torch
            **env,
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
    env.module("mypy", *packages, "benchmarks", "examples", "manual", "noxfile.py", "shared/tools")


@nox.session(venv_backend="venv")
def precompile(session: nox.Session) -> None:
    """Compile what `test` and `integration` will need. It is safe to run while they do."""
    session.install("--quiet", *BUILD_TOOLS)
    kept = {"KERNELYARD_BUILD_DIR": str(OBJECTS), "TORCH_CUDA_ARCH_LIST": one_architecture()}
    for cpu_only in ({}, {"KERNELYARD_CUDA": "0"}):
        for plugin in PLUGINS:
            with tempfile.TemporaryDirectory() as unused, session.chdir(f"packages/{plugin}"):
                command = ("setup.py", "--quiet", "build_ext", f"--build-lib={unused}")
                session.run("python", *command, env=kept | cpu_only)


@nox.session
def head_start(session: nox.Session) -> None:
    """Run `precompile` in the background, on the core that pip, the linters and mypy leave idle.

    That only fills the folder of objects. The other sessions still run every build, and report any
    that fails.
    """
    Path(".nox").mkdir(exist_ok=True)
    command = ["nice", "-n", "19", sys.executable, "-m", "nox", "-s", "precompile"]
    with Path(".nox", "precompile.log").open("w") as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, preexec_fn=os.setpgrp
        )

    @atexit.register
    def end_its_compilers() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)


@nox.session
@each_plugin
def test(session: nox.Session, plugin: str) -> None:
    """Test a plugin on the CPU, and on the GPU if there is one. Arguments go to pytest."""
    env = Environment(session, *TEST_TOOLS).with_plugins(plugin)
    env.pytest_in_parallel(f"packages/{plugin}/tests")


@nox.session
def integration(session: nox.Session) -> None:
    """Test the plugins together, their wheels, released files, the demo and the benchmark."""
    env = Environment(session, *TEST_TOOLS, *BUILD_TOOLS, *DEMO_LIBRARIES, COG, "nox")
    env.with_plugins(*PLUGINS).pytest_in_parallel("tests")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. `-- --update` first rewrites its tables and plots."""
    env = Environment(session, *TEST_TOOLS, *DOCS_TOOLS).with_plugins(*PLUGINS)
    env.module("manual", *session.posargs)
    env.module("mkdocs", "build")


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
    flags = {"CXXFLAGS": f"{SANITIZERS} -O1 -g1", "LDFLAGS": SANITIZERS, "KERNELYARD_CUDA": "0"}
    tests = sorted(Path("packages", plugin, "tests").glob("test_*.py"))
    files = [str(file) for file in tests if "@for_each_case" in file.read_text()]
    env.module(
        *("pytest", "-q", "--capture=sys", *files),
        *("-k", "(test_properties or damaged) and not cuda", *session.posargs),
        PYTHONPATH=str(env.variant("sanitized", plugin, **flags)),
        LD_PRELOAD=" ".join(first),
        ASAN_OPTIONS="detect_leaks=0",
        UBSAN_OPTIONS="print_stacktrace=1",
    )


@nox.session
@each_plugin
def clang(session: nox.Session, plugin: str) -> None:
    """Test a CPU build by clang, which must give no warning. Arguments go to pytest."""
    env = Environment(session, *TEST_TOOLS)
    built = env.variant("clang", plugin, CXX="clang++", CXXFLAGS="-Werror", KERNELYARD_CUDA="0")
    env.pytest_in_parallel(
        f"packages/{plugin}/tests", PYTHONPATH=str(built), CUDA_VISIBLE_DEVICES=""
    )


def install_for_arm(env: Environment, *arguments: str) -> Path:
    """A folder for PYTHONPATH, with these requirements' wheels for aarch64."""
    folder = env.root / "arm" / digest(arguments)
    platforms = ("--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64")
    options = ("--only-binary=:all:", "--upgrade", f"--target={folder}")
    env.pip_once(f"arm-{folder.name}", "", *platforms, *options, *arguments)
    return folder


@nox.session
def arm(session: nox.Session) -> None:
    """Cross-compile for aarch64, and test the kernels under qemu. Arguments go to pytest."""
    for program in ("aarch64-linux-gnu-g++", "qemu-aarch64"):
        if not shutil.which(program):
            session.error(f"This needs {program}: `apt install g++-aarch64-linux-gnu qemu-user`.")
    env = Environment(session, "pip", torch=False)
    version = ask(env.python, "-c", "import sysconfig; print(sysconfig.get_python_version())")
    home = from_conda_forge(session, f"python={version}", subdir="linux-aarch64")
    # pip would choose torch's requirements for this machine's processor, and fetch CUDA.
    torch = install_for_arm(env, "--no-deps", ARM_TORCH)
    libraries = install_for_arm(env, *TORCH_REQUIREMENTS, *ARM_TEST_TOOLS)
    cross = {
        "CXX": "aarch64-linux-gnu-g++",
        "CXXFLAGS": shlex.join(["-isystem", str(home / "include" / f"python{version}")]),
        "SETUPTOOLS_EXT_SUFFIX": ".so",  # the usual one names this machine's processor
        "KERNELYARD_CUDA": "0",
    }
    built = [env.variant("arm", plugin, **cross) for plugin in PLUGINS]
    session.run(
        *("qemu-aarch64", "-L", ARM_LIBRARIES, str(home / "bin" / "python"), "-m", "pytest", "-q"),
        # The tests of a kernel are those that are run for each SIMD level. Training is too slow.
        *("packages", "-k", "baseline and not test_training.py", *session.posargs),
        env={"PYTHONPATH": os.pathsep.join(map(str, [*built, torch, libraries]))},
    )


@nox.session
@nox.parametrize("card", list(SMALL_GPUS), ids=list(SMALL_GPUS))
def small_gpu(session: nox.Session, card: str) -> None:
    """Run the CUDA tests and benchmarks as a T4 or an RTX card would. Arguments go to pytest."""
    capability, shared_memory, multiprocessors = SMALL_GPUS[card]
    env = Environment(session, *TEST_TOOLS)
    probe = "import torch; print('%d.%d' % torch.cuda.get_device_capability())"
    if float(ask(env.python, "-c", probe) or 0) < float(capability):
        session.error(f"This needs a GPU of capability {capability} or later, and CUDA's torch.")
    # A later GPU's driver compiles the PTX, which has the code that such a card runs.
    archs = f"{capability}+PTX"
    path = os.pathsep.join(str(env.variant(card, p, TORCH_CUDA_ARCH_LIST=archs)) for p in PLUGINS)
    limits = f"{shared_memory},{multiprocessors}"
    env.pytest_in_parallel("packages", "-k", "cuda", PYTHONPATH=path, KERNELYARD_GPU_LIMITS=limits)
    # A lower count of SMs would idle the others under some kernels and not under the rest.
    env.module("benchmarks", "--no-peers", PYTHONPATH=path, KERNELYARD_GPU_LIMITS=shared_memory)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz our file parsers, a minute each. Arguments go to `python -m tests.fuzz`."""
    env = Environment(session, *TEST_TOOLS, "atheris>=3").with_plugins("splat_raster")
    env.module("tests.fuzz", *session.posargs, PYTHONPATH="shared/testing")


def find_conda() -> str | None:
    return next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)


def from_conda_forge(session: nox.Session, *packages: str, subdir: str = "linux-64") -> Path:
    """A folder with these packages, which is made once."""
    home = Path(".nox", f"conda-{digest(packages, subdir)}").resolve()
    if not (home / "complete").exists():
        conda = find_conda() or session.error("This needs micromamba, mamba or conda.")
        shutil.rmtree(home, ignore_errors=True)
        options = ("--yes", "--quiet", "--override-channels", "--channel=conda-forge")
        session.run(
            conda, "create", f"--prefix={home}", *options, *packages, env={"CONDA_SUBDIR": subdir}
        )
        (home / "complete").touch()
    return home


def wheel_compilers(session: nox.Session) -> dict[str, str]:
    """The variables that choose the compilers for wheels."""
    if not find_conda():
        session.warn("Without conda, this machine's own nvcc and glibc must be old enough.")
        return {}
    home = from_conda_forge(session, *WHEEL_COMPILERS)
    # conda's g++ would make each module look for libraries in this folder, on any machine.
    for specs in home.glob("lib/gcc/*/*/*specs"):
        text = specs.read_text()
        specs.unlink()  # it may be a hard link into conda's cache
        specs.write_text(text.replace(f"-rpath {home / 'lib'}", ""))
    return {"CUDA_HOME": str(home), "CXX": str(home / "bin" / "g++")}


@nox.session
@each_plugin
def build(session: nox.Session, plugin: str) -> None:
    """Put an sdist, and a manylinux_2_28 wheel for every GPU architecture, in dist/."""
    env = Environment(session, *BUILD_TOOLS, "auditwheel>=6.4", "patchelf", torch=False)
    compilers = wheel_compilers(session)
    with tempfile.TemporaryDirectory() as staged:
        env.module("build", f"--outdir={staged}", f"packages/{plugin}", **compilers)
        (wheel,), (sdist,) = (Path(staged).glob(kind) for kind in ("*.whl", "*.tar.gz"))
        for old in Path("dist").glob(f"kernelyard_{plugin}-*"):
            old.unlink()
        # The kernels use the OpenMP that torch has loaded; a copy would start a second pool.
        repair = ("repair", "--exclude=libgomp.so.1", "--wheel-dir=dist", str(wheel))
        path = os.pathsep.join([str(env.root / "bin"), *os.get_exec_path()])
        env.module("auditwheel", *repair, "--plat=manylinux_2_28_x86_64", "--only-plat", PATH=path)
        shutil.copy(sdist, "dist")


@nox.session(requires=["build"])
def portability(session: nox.Session) -> None:
    """Check the wheels of `build` for every architecture and on the oldest and newest torch."""
    env = Environment(session, *TEST_TOOLS, *BUILD_TOOLS, "nvidia-cuda-cuobjdump")
    env.module("pytest", "-q", "--portability", "tests/test_portability.py", *session.posargs)


def oldest_requirements() -> list[str]:
    """Every dependency and extra of every plugin, pinned to the lowest version that it allows."""
    pins = set()
    for plugin in PLUGINS:
        project = nox.project.load_toml(f"packages/{plugin}/pyproject.toml")["project"]
        for group in project["dependencies"], *project["optional-dependencies"].values():
            pins |= {requirement.replace(">=", "==", 1) for requirement in group}
    return sorted(pins)


@nox.session
def oldest(session: nox.Session) -> None:
    """Test CPU builds on Python 3.10, with the oldest version of each library that is allowed."""
    tools, folder = Environment(session, "uv", torch=False), Path(".nox", "oldest").resolve()
    tools.module("uv", "venv", "--quiet", "--allow-existing", "--python=3.10", str(folder))
    python = str(folder / "bin" / "python")
    install = ("uv", "pip", "install", "--quiet", f"--python={python}")
    for_tests = ("nox", "onnxruntime", "pip", "pytest>=8.4", "scikit-image", *BUILD_TOOLS)
    tools.module(*install, *oldest_requirements(), *for_tests)
    plugins = (f"./packages/{plugin}" for plugin in PLUGINS)
    tools.module(*install, "--no-deps", "--reinstall", *plugins, KERNELYARD_CUDA="0")
    # The other files in tests/ are about building, which none of these libraries takes part in.
    building = ("fake_gpu", "install", "modules", "portability", "rebuilding", "toolkit")
    left_out = [f"--ignore=tests/test_{name}.py" for name in building]
    # The oldest Pillow cannot write the files that these tests read.
    writing = ("test_further_pictures", "test_a_transparent_level_shows_the_background[uint16")
    left_out += [f"--deselect=tests/test_pictures.py::{name}" for name in writing]
    session.run(python, "-m", "pytest", "-q", *left_out, *session.posargs)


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
