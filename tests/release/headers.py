"""Where the installed headers are in the repository."""

from programs import ROOT, cmake_setting

LAYERS = ("local", "transport", "consensus", "fabric", "launch")
FOLDERS = sorted(path.parent for layer in LAYERS for path in (ROOT / layer).rglob("include/mailfab"))
FLAGS = [f"-I{folder}" for folder in FOLDERS]
MPI_FOLDERS = [cmake_setting("MPI_C_HEADER_DIR"), *cmake_setting("MPI_C_COMPILER_INCLUDE_DIRS").split(";")]
MPI_FLAGS = [f"-isystem{folder}" for folder in MPI_FOLDERS if folder]


def public(suffix):
    """The names that a user may include. Those in detail/ are installed only for these to include."""
    return sorted(f"mailfab/{path.name}" for folder in FOLDERS for path in folder.glob(f"mailfab/*{suffix}"))
