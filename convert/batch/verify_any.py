"""What `verify` is to check, from its one or two paths."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from convert.batch.folder_walk import find_model_folders
from convert.batch.verify import verify_mirror
from convert.checking.verify import Verdict, verify_file, verify_pair
from convert.folders.verify import is_ours, verify_folder
from convert.options import Options
from readers.blobs.remote.links import is_url
from readers.errors import ConvertError
from writers.workers import Progress


class Verdicts(NamedTuple):
    each: list[Verdict]
    are_of_folders: bool = False

    @property
    def ok(self) -> bool:
        return all(verdict.ok for verdict in self.each)

    @property
    def for_json(self) -> Any:
        return {"ok": self.ok, "results": self.each} if self.are_of_folders else self.each[0]


def _verify_folders(source: str, output: Path, options: Options, progress: Progress | None) -> list[Verdict]:
    """`output` is a model folder, a mirror of model folders, or a mirror of files."""
    if is_ours(source, output):
        return verify_folder(source, output, options, progress)
    if is_url(source):
        return verify_mirror(source, output, options, progress)
    folders, loose = find_model_folders([source], output)
    places = {model.source: output / model.stem for model in folders}
    if not any(is_ours(folder, place) for folder, place in places.items()):
        return verify_mirror(source, output, options, progress)
    verdicts: list[Verdict] = []
    for folder, place in places.items():
        try:
            if os.path.isdir(place):
                verdicts += verify_folder(folder, place, options, progress)
            else:
                verdicts.append(Verdict(folder, None, ok=False, error=f"it has no output in {output}"))
        except ConvertError as error:
            verdicts.append(Verdict(folder, str(place), ok=False, error=str(error)))
    verdicts[-1].unread_files += loose
    return verdicts


def verify_any(source: str, output: str | None, options: Options, progress: Progress | None) -> Verdicts:
    if output is None:
        return Verdicts([verify_file(source, options, progress)])
    if (os.path.isdir(source) or is_url(source)) and os.path.isdir(output):
        return Verdicts(_verify_folders(source, Path(output), options, progress), are_of_folders=True)
    return Verdicts([verify_pair(source, output, options, progress)])
