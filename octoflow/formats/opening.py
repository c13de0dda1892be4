"""Which reader or writer a path gets. Each is imported only when it is needed."""

import io

from octoflow.formats.chunks import Source, require_pyarrow
from octoflow.formats.inputs import Input, is_gzip, open_input
from octoflow.formats.options import STANDARD_STREAM, Options, format_of
from octoflow.formats.sinks import Encoder, Output, Sink, TextEncoder, open_to_append
from octoflow.services import Bridge
from octoflow.services.drafts import Draft

_SEPARATORS = {"csv": ",", "tsv": "\t", "jsonl": None}


def open_source(bridge: Bridge, path: str, options: Options) -> Source:
    kind = format_of(path, options.format)
    if kind not in _SEPARATORS and options.follow:
        raise ValueError(f"a {kind} file cannot be followed")
    source = open_input(bridge, path, options.follow)
    try:
        return _reader(kind, source, options)
    except BaseException:
        source.close()
        raise


def _reader(kind: str, source: Input, options: Options) -> Source:
    if kind == "jsonl":
        from octoflow.formats.json_lines import JsonLines

        return JsonLines(source, options)
    if separator := _SEPARATORS.get(kind):
        from octoflow.formats.delimited import Delimited

        return Delimited(source, options, separator)
    if kind == "npy":
        from octoflow.formats.npy import Npy

        return Npy(_seekable(source), options)
    require_pyarrow("Parquet")
    from octoflow.formats.parquet import Parquet

    return Parquet(_seekable(source), options)


def _seekable(source: Input) -> Input:
    if source.size is not None:
        return source
    import os
    import tempfile

    with tempfile.TemporaryFile() as spool:
        spool.writelines(source.pieces())
        spool.seek(0)
        source.close()
        return Input(source.name, io.FileIO(os.dup(spool.fileno())))


def open_sink(bridge: Bridge, path: str, options: Options, append: bool) -> Sink:
    kind = format_of(path, options.format)
    if kind not in ("csv", "tsv") and options.separator:
        raise ValueError(f"separator= does not apply to {kind}")
    separator = options.separator or _SEPARATORS.get(kind)
    if kind not in _SEPARATORS and (append or is_gzip(path) or path == STANDARD_STREAM):
        raise ValueError(f"{kind} can only be written to a file of its own, whole and without .gz")
    if path == STANDARD_STREAM:
        return Sink("standard output", TextEncoder(separator, is_gzip=False), Output(bridge))  # type: ignore[arg-type]
    if append:
        if is_gzip(path):
            raise ValueError("cannot append to a compressed file")
        file, old_header = open_to_append(bridge, path)
        return Sink(path, TextEncoder(separator, False, old_header), file)
    encoder = TextEncoder(separator, is_gzip(path)) if kind in _SEPARATORS else _binary_encoder(kind)
    draft = Draft(bridge, path)
    return Sink(path, encoder, draft.file, draft)


def _binary_encoder(kind: str) -> Encoder:
    if kind == "npy":
        from octoflow.formats.npy import NpyEncoder

        return NpyEncoder()
    require_pyarrow("Parquet")
    from octoflow.formats.parquet import ParquetEncoder

    return ParquetEncoder()
