"""Every task of the project. Plain `nox` lints, type-checks and tests; `nox -l` lists the rest.

The sessions share one environment under .nox/, so that torch is installed at most once and a
plugin is compiled again only when its sources change.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "typecheck", "test", "integration"]

PLUGINS = sorted(path.parent.name for path in Path("packages").glob("*/pyproject.toml"))
each_plugin = nox.parametrize("plugin", PLUGINS, ids=PLUGINS)

LINTERS = ["ruff==0.17.8", "clang-format==23.1.5"]
PYAV = "av>=18; python_version >= '3.11'"  # without it, the tests of video files skip
TEST_TOOLS = [
    "pytest>=8.4",
    PYAV,
    "numpy",
    "pillow>=10.1",
    "pycolmap>=4.2",
    "scipy",
    "tqdm",
    "zstandard",
]
BUILD_TOOLS = ["build", "setuptools>=77", "pybind11>=3,<4"]
DEMO_LIBRARIES = ["laspy[lazrs]", "matplotlib", "mlxtend", "scikit-image", "tqdm"]
BUILD_SETTINGS = ["KERNELYARD_CUDA", "CUDA_HOME", "CXX", "CXXFLAGS", "LDFLAGS"]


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

    def module(self, *arguments: str, **env: str) -> None:
        self.session.run(self.python, "-m", *arguments, env=env)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff and clang-format. `-- --fix` rewrites the files."""
    env = Environment(session, *LINTERS, torch=False)
    fix = "--fix" in session.posargs
    env.module("ruff", "check", *["--fix"] * fix)
    env.module("ruff", "format", *["--check"] * (not fix))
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
    env.module("pytest", "-q", f"packages/{plugin}/tests", *session.posargs)


@nox.session
def integration(session: nox.Session) -> None:
    """Test the plugins together, the ways to install them, the demo and the benchmark."""
    env = Environment(session, *TEST_TOOLS, *BUILD_TOOLS, *DEMO_LIBRARIES).with_plugins(*PLUGINS)
    env.module("pytest", "-q", "tests", *session.posargs)


@nox.session
@each_plugin
def build(session: nox.Session, plugin: str) -> None:
    """Put an sdist, and a wheel for every GPU architecture, in dist/."""
    for old in Path("dist").glob(f"kernelyard_{plugin}-*"):
        old.unlink()
    env = Environment(session, *BUILD_TOOLS, torch=False)
    env.module("build", "--outdir=dist", f"packages/{plugin}")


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
@each_plugin
def demo(session: nox.Session, plugin: str) -> None:
    """Run a plugin on real data and save a picture. Arguments go to `python -m examples`."""
    env = Environment(session, *DEMO_LIBRARIES).with_plugins(plugin)
    env.module("examples", plugin, *session.posargs)
