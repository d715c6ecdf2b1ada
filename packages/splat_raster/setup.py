import runpy
from pathlib import Path

# An sdist carries its own copy of the shared code.
shared = Path("shared") if Path("shared").is_dir() else Path("../../shared")
runpy.run_path(str(shared / "tools" / "kernelyard_build.py"))["setup_plugin"]()
