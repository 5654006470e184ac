"""Typed metadata of trained acoustic models, read without loading their weights.

Config resolution reads it for `pretrained` systems, so this module imports neither torch nor Numba.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from senone.config.decoding import AlignmentConfig, DecodeConfig
from senone.formats.arrays import read_array_names, read_header
from senone.formats.feature_metadata import FeatureMetadata
from senone.formats.files import PathLike, read_json, write_json
from senone.utils.errors import InputError

ModelKind = Literal["gmm", "frame", "sequence"]

_NETWORK_FORMATS = ("network", "frame classifier")
_DECODING_FORMAT_VERSION = 1


@dataclass(frozen=True)
class NetworkMetadata:
    """The properties of a neural acoustic model that determine its inputs and frame rate."""

    architecture: str
    splice: int | tuple[int, ...]  # The context on each side, or the frame offsets.
    appended_dim: int  # The dimension of the i-vector or x-vector that follows the features.
    subsampling: int  # Input frames per output frame.
    is_adapted: bool  # Whether a GMM's LDA and fMLLR transforms precede it.


@dataclass(frozen=True)
class InputLayout:
    """The columns of a model's input matrix.

    They are, in order: static features, deltas, extra filterbank bins, and an appended vector.
    """

    static_dim: int
    delta_order: int

    @property
    def static_columns(self) -> slice:
        return slice(0, self.static_dim)

    @property
    def gmm_columns(self) -> slice:
        """The static and delta features, which a GMM takes."""
        return slice(0, self.static_dim * (self.delta_order + 1))

    @property
    def bypass_columns(self) -> slice:
        """The remaining columns, which bypass the GMM's transforms."""
        return slice(self.gmm_columns.stop, None)


@dataclass(frozen=True)
class AcousticModelMetadata:
    """The parsed header of `acoustic.safetensors`, in any format version."""

    kind: ModelKind
    features: FeatureMetadata
    has_hmm: bool  # False for a classifier of the user's own labels, which cannot decode.
    network: NetworkMetadata | None  # None for a GMM.

    @property
    def appended_dim(self) -> int:
        return self.network.appended_dim if self.network else 0

    @property
    def subsampling(self) -> int:
        return self.network.subsampling if self.network else 1

    @property
    def input_layout(self) -> InputLayout:
        static_dim = self.features.feature_dim - self.features.extra_fbank_bins
        return InputLayout(static_dim, self.features.get_transform().delta_order)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        header = read_header(path)
        file_format = header.get("format")
        if file_format != "gmm" and file_format not in _NETWORK_FORMATS:
            raise InputError(
                f"{path}: expected an acoustic model (a GMM or a network), but the file's format "
                f"is {file_format!r}."
            )
        features = FeatureMetadata.from_header(header["features"])
        if file_format == "gmm":
            return cls("gmm", features, has_hmm=True, network=None)
        # Only the HMM of a sequence model stores its number of states per phone.
        kind: ModelKind = "sequence" if "states" in header else "frame"
        return cls(kind, features, "phones" in header, _parse_network_metadata(header, path))


def _parse_network_metadata(header: Mapping[str, Any], path: PathLike) -> NetworkMetadata:
    # The format `frame classifier` holds only a `dnn`. Its splice is a number, and the arrays of
    # its adaptation GMM have no prefix.
    shape = header["shape"]
    splice = shape["chain"]["offsets"] if "chain" in shape else shape["splice"]
    return NetworkMetadata(
        architecture=shape.get("network", "dnn"),
        splice=splice if isinstance(splice, int) else tuple(splice),
        appended_dim=shape.get("appended", 0),
        subsampling=shape.get("subsampling", 1),
        is_adapted="front" in header or "mean" in read_array_names(path),
    )


@dataclass(frozen=True)
class DecodingMetadata:
    """The contents of `decoding.json`: a model's search settings, and its weights tuned on dev."""

    decode: DecodeConfig  # Its grid of weights is not stored.
    lm_weight: float
    word_penalty: float
    alignment: AlignmentConfig = field(default_factory=AlignmentConfig)

    def save(self, path: PathLike) -> None:
        values = DecodeConfig.from_config(self.decode).to_params()
        del values["lm_weights"], values["word_penalties"]
        alignment = AlignmentConfig.from_config(self.alignment)
        if alignment != AlignmentConfig():
            values |= alignment.to_params()
        values["version"] = _DECODING_FORMAT_VERSION
        values = dict(sorted(values.items()))
        values["lm_weight"] = self.lm_weight
        values["word_penalty"] = self.word_penalty
        values["format"] = "decoding"
        write_json(path, values)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        values = read_json(path)
        if values.get("version", 1) > _DECODING_FORMAT_VERSION:
            raise InputError(
                f"{path}: expected format version {_DECODING_FORMAT_VERSION}, got "
                f"{values['version']}. Upgrade senone."
            )
        return cls(
            # Files that predate `adaptation_passes` were tuned with one pass.
            decode=DecodeConfig.from_params({"adaptation_passes": 1} | values),
            lm_weight=values["lm_weight"],
            word_penalty=values["word_penalty"],
            alignment=AlignmentConfig.from_params(values),
        )
