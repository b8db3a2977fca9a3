import contextlib
import io
import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.model_selection import RepeatedStratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sprylearn import load, save
from sprylearn.calibration import CalibratedClassifierCV, MinimumCostClassifier
from sprylearn.cluster import KMeans
from sprylearn.ensemble import HistGradientBoostingClassifier
from sprylearn.neighbors import KNeighborsClassifier
from sprylearn.preprocessing import TableEncoder
from sprylearn.semi_supervised import CoTrainingClassifier
from tests.oracles import awkward

X = awkward("normal", 12, 2)
TABLE = pd.DataFrame({"size": X[:, 0], "kind": ["a", "\N{SNOWMAN}", None] * 4})
LABELS = pd.Series(["no", "yes"] * 6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    steps = (
        TableEncoder(),
        StandardScaler(),
        MinMaxScaler(),
        KNeighborsClassifier(3, class_weight={"no": np.float32(2)}),
    )
    model, path = make_pipeline(*steps).fit(TABLE, LABELS), tmp_path_factory.mktemp("saved") / "model"
    save(model, path)
    return model, path.read_bytes(), path


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_pipeline_round_trips(saved):
    model, data, path = saved
    path.write_bytes(data)
    np.testing.assert_array_equal(load(path).predict_proba(TABLE), model.predict_proba(TABLE))
    assert load(path).predict(TABLE).tolist() == model.predict(TABLE).tolist()
    save(load(path), path)
    assert path.read_bytes() == data


def test_the_file_is_json_and_plain_arrays(saved):
    members = members_of(saved[1])
    assert json.loads(members.pop("manifest.json"))["format_version"] == 2
    assert all(np.load(io.BytesIO(content), allow_pickle=False).dtype != object for content in members.values())


@pytest.mark.parametrize(
    "scaler",
    [StandardScaler(with_mean=False), StandardScaler(with_std=False), StandardScaler(with_mean=False, with_std=False)],
)
def test_scaler_variants(scaler, tmp_path):
    holed = np.where(X > 1, np.nan, X)
    save(scaler.set_output(transform="pandas").fit(holed), tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").transform(X), scaler.transform(X))


def test_unusual_parameters_and_state(tmp_path):
    models = [
        KMeans(2, init=X[:2]),
        KMeans(2, random_state=np.random.RandomState(3)),
        KNeighborsClassifier(p=np.inf),
        KNeighborsClassifier(metric="cosine"),
    ]
    for model, rows in zip(models, [X, X, X, sparse.csr_array(X)], strict=True):
        save(model.fit(rows, LABELS), tmp_path / "model")
        loaded = load(tmp_path / "model")
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
        np.testing.assert_array_equal(loaded.fit(rows, LABELS).predict(X), model.fit(rows, LABELS).predict(X))


@pytest.mark.parametrize(
    "model",
    [
        TableEncoder(categorical_features=range(1)),
        TableEncoder(categorical_features={1}),
        HistGradientBoostingClassifier(interaction_cst=[frozenset({0, 1})]),
        CoTrainingClassifier(views=(slice(1), slice(1, None))),
        CalibratedClassifierCV(cv=RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=1)),
        CalibratedClassifierCV(cv=TimeSeriesSplit(2, gap=1)),
        MinimumCostClassifier(cost_matrix=pd.DataFrame([[0, 5], [1, 0]], ["yes", "no"], ["yes", "no"])),
    ],
    ids=lambda model: type(model).__name__,
)
def test_container_parameters_round_trip(model, tmp_path):
    save(model, tmp_path / "model")
    assert repr(load(tmp_path / "model")) == repr(model)


def test_metadata_requests_round_trip(tmp_path):
    with config_context(enable_metadata_routing=True):
        model = KMeans(2).set_fit_request(sample_weight="counts").set_score_request(sample_weight=False).fit(X)
    save(model, tmp_path / "model")
    routing = load(tmp_path / "model").get_metadata_routing()
    assert (routing.fit.requests, routing.score.requests) == ({"sample_weight": "counts"}, {"sample_weight": False})


def test_an_error_names_the_requested_path(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        save(KMeans(), tmp_path / "absent" / "model")
    assert caught.value.filename == str(tmp_path / "absent" / "model")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_saving_to_a_pipe_writes_through_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        content = pool.submit((tmp_path / "pipe").read_bytes)
        save(KMeans(2).fit(X), tmp_path / "pipe")
    (tmp_path / "model").write_bytes(content.result())
    assert (tmp_path / "pipe").is_fifo()
    assert load(tmp_path / "model").cluster_centers_.shape == (2, 2)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (KNeighborsClassifier(weights=np.exp), r"KNeighborsClassifier\.weights: it is a callable"),
        (make_pipeline(PCA(), KMeans()), r"sklearn\..*PCA is not"),
        (type("Mine", (KMeans,), {})(), "Mine is not"),
    ],
)
def test_what_is_not_data_is_refused_by_name(model, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        save(saved[0], tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(data=st.data())
def test_a_truncated_file_is_refused(saved, data):
    _, content, path = saved
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(ValueError, match="Cannot load"):
        load(path)


@settings(max_examples=400)
@given(data=st.data())
def test_a_changed_byte_is_refused_or_changes_nothing(saved, data):
    model, content, path = saved
    altered = bytearray(content)
    altered[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(altered)
    try:
        loaded = load(path)
    except ValueError:
        return
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), model.predict_proba(TABLE))


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


JUNK = st.sampled_from([None, True, -1, 0, 2**70, 0.5, "", "os.system", [], [[]], {}, {"array": "arrays/0.npy"}])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(data=st.data(), junk=JUNK)
def test_an_edited_manifest_is_refused_or_harmless(saved, data, junk):
    members = members_of(saved[1])
    manifest = json.loads(members["manifest.json"])
    node, key = data.draw(st.sampled_from(list(places(manifest))))
    node[key] = junk
    try:
        loaded = load(rewritten(saved[2], members | {"manifest.json": json.dumps(manifest)}))
    except ValueError:
        return
    with contextlib.suppress(ValueError, TypeError):
        assert len(loaded.predict(TABLE)) == len(TABLE)


def npy(array, shape=None):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        buffer, {"descr": array.dtype.str, "fortran_order": False, "shape": shape or array.shape}
    )
    return buffer.getvalue() + array.tobytes()


def test_named_faults(tmp_path):
    path = tmp_path / "model"
    save(KNeighborsClassifier().fit(X, LABELS), path)
    members = members_of(path.read_bytes())
    text = members["manifest.json"].decode()
    codes = json.loads(text)["model"]["state"]["_y"]["array"]
    for change, cause in [
        ({"manifest.json": text.replace('"format_version": 2', '"format_version": 3')}, "newer"),
        ({"manifest.json": text.replace("neighbors.KNeighborsClassifier", "os.system")}, "no estimator 'os.system'"),
        ({"manifest.json": text.replace('"state": {', '"state": {"predict": 1,')}, "no state named"),
        ({"manifest.json": "[" * 100_000}, "damaged"),
        ({codes: npy(np.zeros(12, np.int64), (10**13,))}, "disagrees with its size"),
        ({codes: npy(np.full(12, 2))}, "out of range"),
        ({codes: npy(np.zeros(12, np.int64)).replace(b"'<i8'", b"'|O' ")}, "dtype"),
        ({"extra": ""}, "does not name"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load(rewritten(path, members | change))
    with pytest.raises(ValueError, match="compressed"):
        load(rewritten(path, members, zipfile.ZIP_DEFLATED))
