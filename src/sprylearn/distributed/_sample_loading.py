"""Read a Dask training set into a `PartitionedSample`."""

import copy
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from sprylearn._base.stats.partitioned_sample import BlockSummary, PartitionedSample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.arrays import as_matrix, as_mixed_table, check_values, read_weights
from sprylearn._base.validation.columns import float_type
from sprylearn._base.validation.schema import merge_table_summaries, summarize_table
from sprylearn._base.validation.tables import Table, as_table
from sprylearn._base.validation.targets import encode_labels, read_labels, read_target_array
from sprylearn.distributed._partitions import Partitions, TrainingSet
from sprylearn.naive_bayes import NaiveBayes


def scatter(model: Any, data: TrainingSet) -> PartitionedSample:
    blank, X = clone(model), data.X
    if data.y is None and (is_classifier(model) or is_regressor(model)):
        read_target_array(None, 0, model)
    meta = X.collection._meta
    titles = as_table(meta) or Table(np.empty((0, X.collection.shape[1])), None)
    describe: Any = None  # a dense array of numbers need not be read for this
    if isinstance(model, NaiveBayes):
        describe = partial(_summarize_block, blank._get_declared_categorical_columns(titles))
    elif not (isinstance(meta, np.ndarray) and meta.dtype.kind in "iufb"):
        describe = partial(_outline, blank)
    data.survey(model, describe, partial(_count_classes, blank) if is_classifier(model) else None, _has_weight)
    if isinstance(data.weights, Partitions):
        read_weights(any(data.weights.findings), 1)

    reader, n, d = copy.copy(blank), X.starts[-1], titles.width
    reader._record_columns(d, titles)
    rows, counts, target_shape = BlockSummary(n, d, n * d, False, np.dtype(float)), np.array([n]), None
    if isinstance(model, NaiveBayes):
        reader._schema = merge_table_summaries(X.findings, blank._get_declared_categorical_columns(titles), titles)
        reader._choose_distributions(titles)
    elif describe:
        rows = reduce(BlockSummary.merge, X.findings)
        rows = rows._replace(is_sparse=rows.is_sparse and 4 * rows.stored < n * d)  # as `densify_if_cheap` decides
    else:
        rows = rows._replace(dtype=np.dtype(float_type(meta.dtype)))
    if is_classifier(model):
        found = data.y.findings if isinstance(data.y, Partitions) else [_count_classes(blank, data.y)]
        labels, sizes = map(np.concatenate, zip(*found, strict=True))
        reader.classes_, codes = encode_labels(labels)
        counts = np.bincount(codes, sizes).astype(np.int64)
    elif is_regressor(model):
        target_shape = tuple((data.y.collection if isinstance(data.y, Partitions) else data.y).shape[1:])

    recorded = {name: value for name, value in vars(reader).items() if name not in vars(blank)}
    blocks = data.blocks().map(_read_block, blank, recorded, rows.dtype)
    return PartitionedSample(blocks, rows, recorded, counts, target_shape, data.weights is not None)


def _summarize_block(categorical: list[int], X: Any) -> Any:
    return summarize_table(as_mixed_table(X), categorical)


def _outline(blank: Any, X: Any) -> BlockSummary:
    return BlockSummary.of(as_matrix(as_table(X) or X, "X", blank, blank._accepts_sparse))


def _count_classes(blank: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = read_labels(y, len(y), blank)
    return classes, np.bincount(codes)


def _has_weight(weights: Any) -> bool:
    return bool(np.any(read_weights(weights, len(weights), whole=False)))


def _read_block(block: tuple[Any, Any, Any], blank: Any, recorded: dict[str, Any], dtype: Any) -> Sample:
    """A model that is half fitted could not be unpickled, so it is put together here."""
    (X, y, weights), reader = block, copy.copy(blank)
    vars(reader).update(recorded)
    if is_classifier(reader):
        sample = reader._read_sample(X, y, None)
    elif is_regressor(reader):
        sample = reader._build_sample(X, y, None)[0]
    else:
        table = as_table(X)
        X = as_matrix(table or X, "X", reader, reader._accepts_sparse)
        sample = Sample(X, check=partial(check_values, X, "X", reader, reader._largest_value, None, table))
    weights = read_weights(weights, sample.rows.n, whole=False)
    return replace(sample, X=sample.X.astype(dtype, copy=False), weights=weights)
