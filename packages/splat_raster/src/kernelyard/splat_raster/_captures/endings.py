"""How the names of a scene's other files end. They may lie among a capture's own."""

RECORD_ENDING = ".record.json"
ORBIT_ENDING = ".orbit.json"
SHEET_ENDING = ".views.jpg"  # of the photographs and renderings that `train` puts side by side
POSES_ENDING = ".poses"  # of the folder that keeps a video's frames, and the poses that were found


def is_our_json(name: str) -> bool:
    """Whether a file is a record or an orbit, and so is not to be taken for a capture's poses."""
    return name.lower().endswith((RECORD_ENDING, ORBIT_ENDING))
