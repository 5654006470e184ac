"""The files of a model directory. This module imports neither torch nor Numba."""

from pathlib import Path

from senone.formats.files import PathLike
from senone.formats.model_metadata import AcousticModelMetadata
from senone.utils.errors import InputError

ACOUSTIC_MODEL_FILENAME = "acoustic.safetensors"
SPEAKER_MODEL_FILENAME = "speaker.safetensors"
BACKEND_FILENAME = "backend.safetensors"
GRAPH_FILENAME = "graph.safetensors"
DECODING_FILENAME = "decoding.json"
LEXICON_FILENAME = "lexicon.txt"
LM_FILENAME = "lm.arpa"


def list_candidate_directories(model_path: PathLike) -> list[Path]:
    """Return the directories that `model_path` can denote, in order of preference.

    It may be a model directory, the system directory above it, or a file in it.
    """
    path = Path(model_path).expanduser()
    candidates = [path, path / "model"]
    if path.is_file():
        candidates.append(path.parent)
    return candidates


def find_model_directory(model_path: PathLike, *required_filenames: str) -> Path:
    """Return the first directory that `model_path` denotes and that has all required files."""
    candidates = list_candidate_directories(model_path)
    for directory in candidates:
        if all((directory / filename).is_file() for filename in required_filenames):
            return directory
    if SPEAKER_MODEL_FILENAME in required_filenames:
        system_description = "an `xvector` system"
    else:
        system_description = "a recogniser"
    raise InputError(
        f"{candidates[0]}: there is no {' or no '.join(required_filenames)}. Specify the directory "
        f"results/<name>/<system>/model of {system_description} whose run has finished."
    )


def require_model_file(directory: Path, filename: str) -> Path:
    """Return the path of a file in a model directory, or raise `InputError` if it is missing."""
    path = directory / filename
    if not path.is_file():
        raise InputError(
            f"{directory}: there is no {filename}. Finish the run, and copy the whole directory."
        )
    return path


def read_portable_metadata(directory: Path) -> AcousticModelMetadata:
    """Return the metadata of an acoustic model that another experiment can use."""
    metadata = AcousticModelMetadata.load(directory / ACOUSTIC_MODEL_FILENAME)
    if not metadata.has_hmm or metadata.appended_dim:
        raise InputError(
            f"{directory}: this network needs the frame labels or appended vectors of its own "
            "experiment. Specify another model."
        )
    return metadata
