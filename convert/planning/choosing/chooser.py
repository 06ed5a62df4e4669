"""The pass that gives each weight its encoding and importances, by --type, --fit or --like."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from convert.options import Options
from convert.planning.choosing.sizing import Sizer
from convert.planning.matching import like
from convert.precision.choice import Chosen, choose_encodings
from convert.precision.importance import with_importances
from convert.targets.target import Target
from convert.weights import Draft
from readers.blobs.session import Session
from readers.formats.imatrix import Importance, read_imatrix
from readers.schemes.scheme import Scheme
from readers.tensors.dtypes import DType
from writers.encodings.rows import LAYER_ENCODINGS
from writers.formats.format import Format


@dataclass(frozen=True)
class Chooser:
    """The last two are those of an output that is verified, whose types --fit then takes as they are."""

    options: Options
    format: Format
    session: Session
    existing_types: Mapping[str, DType] | None
    existing_layers: Mapping[str, Scheme] | None

    @functools.cached_property
    def _pattern_and_size(self) -> tuple[Draft | None, int]:
        before = self.session.nbytes
        pattern = like.open_pattern(self.options.like, self.session) if self.options.like else None
        return pattern, self.session.nbytes - before

    @property
    def _pattern(self) -> Draft | None:
        return self._pattern_and_size[0]

    @property
    def pattern_bytes(self) -> int:
        """Of the files that were opened only for --like."""
        return self._pattern_and_size[1]

    @functools.cached_property
    def _matrix(self) -> Mapping[str, Importance]:
        return read_imatrix(self.session.locate(self.options.imatrix), self.session) if self.options.imatrix else {}

    @property
    def makes_layers(self) -> bool:
        """Whether --fit or --like may give ComfyUI's quantized layers, which the names must suit."""
        if not LAYER_ENCODINGS[0].is_held_by(self.format):
            return False
        return any(weight.scheme for weight in self._pattern.weights) if self._pattern else bool(self.options.fit)

    def chosen(self, draft: Draft, target: Target, sizer: Sizer) -> Chosen:
        options, format = self.options, self.format

        def weighted(chosen: Chosen) -> Chosen:
            if not options.imatrix:
                return chosen
            return with_importances(chosen, draft, self._matrix, options.imatrix, options.imatrix_prefix)

        if options.fit and self.existing_types is None:
            from convert.precision.fit.fitting import Fitter

            return Fitter(draft, options, format, target, weighted, sizer.file_bytes).chosen(options.fit)
        if self._pattern:
            return weighted(like.chosen_like(self._pattern, draft, options, format, target))
        return weighted(choose_encodings(draft, options, format, target, self.existing_types, self.existing_layers))
