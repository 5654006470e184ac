"""Fingerprints of single files. They depend on a file's content, and not on its location."""

import hashlib
import os
import sys
from importlib.machinery import PathFinder

from senone.config.corpus import CorpusConfig
from senone.formats import PathLike
from senone.formats.htk import scripts as htk_scripts
from senone.formats.kaldi import tables as kaldi_tables
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json

FINGERPRINT_LENGTH = 12


def fingerprint_file(key: str, path: PathLike) -> str:
    """Hash the content of the file that the setting `key` names."""
    if not os.path.isfile(path):
        raise InputError(f"{key}: there is no file {os.path.abspath(path)}. Correct the path.")
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:FINGERPRINT_LENGTH]


def fingerprint_table(key: str, path: str, corpus: CorpusConfig) -> str:
    """Hash an archive or a script file, and the sizes and mtimes of the files that it lists."""
    content_fingerprint = fingerprint_file(key, path)
    listed_paths = set()
    if kaldi_tables.is_script(path):
        if corpus.format == "htk":
            entries = htk_scripts.read_script(path)
        else:
            entries = kaldi_tables.read_script(path, allow_commands=corpus.allow_commands)
        listed_paths = {get_archive_path(entry.value, corpus) for entry in entries}
    return hash_json([content_fingerprint, sorted(map(get_size_and_mtime, listed_paths))])


def fingerprint_module(key: str, import_path: str) -> str:
    """Hash the source file of `module:Class`, without importing it or its packages."""
    search_paths = [*sys.path, os.getcwd()]
    spec = None
    for name in import_path.partition(":")[0].split("."):
        spec = PathFinder.find_spec(name, search_paths)
        search_paths = list(spec.submodule_search_locations or []) if spec else []
    if not spec or not spec.origin:
        return ""  # It may be installed only where the jobs run, which report it if it is not.
    return fingerprint_file(key, spec.origin)


def get_archive_path(location: str, corpus: CorpusConfig) -> str:
    """Return the file of a script file's entry, without its offset or frame range."""
    if corpus.format == "htk":
        return htk_scripts.split_location(location)[0]
    return kaldi_tables.split_location(location)[0]


def get_size_and_mtime(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0  # The job that reads the file reports the error.
    # Archives and some file systems store only whole seconds.
    return status.st_size, int(status.st_mtime)
