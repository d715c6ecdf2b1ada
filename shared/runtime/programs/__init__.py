"""What the plugins' commands and whole jobs share: files, processes, pictures and video.

The modules for pictures, frames and video import Pillow, PyAV or NumPy. A plugin needs none of
those to be imported, so `_runtime` does not export these modules: import them by their own names,
from code that is itself imported only when files are read or written.
"""
