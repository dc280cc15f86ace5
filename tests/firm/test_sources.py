"""Memory, a streamed file and Dask give one tree, and streaming leaves nothing behind."""

import errno
import io
import os
import signal
import tempfile

import numpy as np
import pytest

import fissure as fs
from fissure.firm import builder
from tests.firm.made import assert_same_tree, formula_of, mixed_table

DATA = mixed_table(6000)
RESPONSES = ["amount", "bought", "brand"]
GRADES = {"grade": fs.Ordinal(["low", "mid", "high"])}


def write_folder(folder, data, kind, n_files=5):
    for at, rows in enumerate(np.array_split(np.arange(len(data)), n_files)):
        getattr(data.iloc[rows], f"to_{kind}")(folder / f"part{at}.{kind}", index=False)
    return folder


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize(("kind", "weights"), [("parquet", None), ("csv", "w")])
def test_a_streamed_folder_gives_the_tree_of_memory(tmp_path, response, kind, weights):
    options = {"weights": weights, "types": GRADES if kind == "csv" else None}
    # Sorted, so that each part has its own levels and range.
    folder = write_folder(tmp_path, DATA.sort_values(["region", "income"]), kind)
    streamed = fs.firm_tree(formula_of(response), folder, stream=True, **options)
    in_memory = fs.firm_tree(formula_of(response), DATA, **options)
    assert_same_tree(streamed, in_memory)
    assert streamed.record.sample == in_memory.record.sample
    assert str(streamed.trace()) == str(in_memory.trace())


def test_a_large_file_is_streamed_without_being_asked(tmp_path, monkeypatch):
    DATA.to_csv(tmp_path / "rows.csv", sep=";", index=False)
    monkeypatch.setattr("fissure.api.trees.firm_tree.STREAMED_BYTES", 1000)
    tree = fs.firm_tree("amount ~ age", tmp_path / "rows.csv", read_options={"delimiter": ";"})
    assert_same_tree(tree, fs.firm_tree("amount ~ age", DATA))
    with pytest.raises(fs.OptionError, match="does not hold its training rows"):
        tree.rows(1)


def test_standard_input_can_be_streamed(monkeypatch):
    text = DATA[["amount", "age"]].to_csv(index=False).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    tree = fs.firm_tree("amount ~ age", "-", stream=True)
    assert_same_tree(tree, fs.firm_tree("amount ~ age", DATA))


def test_a_column_that_starts_empty_and_a_part_with_no_usable_row(tmp_path):
    data = DATA[["amount", "region", "age"]].copy()
    data.loc[:1199, ["region", "amount"]] = np.nan
    tree = fs.firm_tree("amount ~ .", write_folder(tmp_path, data, "csv"), stream=True)
    assert_same_tree(tree, fs.firm_tree("amount ~ .", data))


def test_nodes_may_take_several_passes(monkeypatch):
    expected = fs.firm_tree(formula_of("amount"), DATA)
    monkeypatch.setattr(builder, "_PASS_CELLS", 1000)
    monkeypatch.setattr(builder, "_KEPT_CELLS", 0)
    tree = fs.firm_tree(formula_of("amount"), DATA)
    assert_same_tree(tree, expected)
    assert str(tree.trace(2, "age")) == str(expected.trace(2, "age"))


@pytest.fixture
def spills(tmp_path, monkeypatch):
    """Collect the temporary files that get opened, in a folder of their own."""
    opened, make = [], tempfile.TemporaryFile
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))

    def noted(**options):
        opened.append(make(**options))
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    yield opened
    assert opened
    assert all(file.closed for file in opened)
    assert not list((tmp_path / "spill").iterdir())


def test_nothing_is_left_after_a_fit(tmp_path, spills):
    DATA.to_parquet(tmp_path / "rows.parquet")
    assert len(fs.firm_tree("amount ~ income", tmp_path / "rows.parquet", stream=True).nodes) > 1


def test_nothing_is_left_after_a_bad_value_late_in_the_rows(tmp_path, spills):
    data = DATA.assign(income=DATA["income"].mask(DATA.index == 5990, np.inf))
    with pytest.raises(fs.DataError, match="'income' is infinite in row 5990"):
        fs.firm_tree("bought ~ income", write_folder(tmp_path, data, "parquet"), stream=True)


def test_nothing_is_left_after_an_interrupt(tmp_path, spills, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(builder, "tally", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fs.firm_tree("bought ~ income", write_folder(tmp_path, DATA, "parquet"), stream=True)


def test_a_full_disk_gets_a_clear_error(tmp_path, monkeypatch):
    class SmallDisk(io.BytesIO):
        def write(self, piece):
            if self.tell() >= 20_000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(piece[:1000])

    disk = SmallDisk()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: disk)
    with pytest.raises(fs.FissureError, match="No space left on device.* TMPDIR"):
        fs.firm_tree("amount ~ income", write_folder(tmp_path, DATA, "parquet"), stream=True)
    assert disk.closed


def test_parts_that_order_their_levels_differently_are_refused(tmp_path):
    DATA.to_parquet(tmp_path / "a.parquet")
    reordered = DATA["grade"].cat.reorder_categories(["high", "low", "mid"])
    DATA.assign(grade=reordered).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(fs.DataError, match="ordered levels of column 'grade' differently"):
        fs.firm_tree("bought ~ grade", tmp_path, stream=True)


@pytest.fixture
def partitioned():
    frames = pytest.importorskip("dask.dataframe")
    table = frames.from_pandas(DATA.sort_values("income", ignore_index=True), npartitions=12)
    return table[table["income"] > 0.4]  # which empties the first partitions


def test_dask_without_a_cluster(partitioned):
    tree = fs.firm_tree(formula_of("brand"), partitioned, weights="w", max_depth=2)
    rows = DATA[DATA["income"] > 0.4]
    assert_same_tree(tree, fs.firm_tree(formula_of("brand"), rows, weights="w", max_depth=2))


def test_a_cluster_gives_the_tree_of_memory_even_if_a_worker_stops(partitioned, monkeypatch):
    distributed = pytest.importorskip("distributed")
    expected = fs.firm_tree(formula_of("amount"), DATA[DATA["income"] > 0.4])
    expand, stopped = builder.TreeBuilder._expand, []
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", silence_logs=50, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same_tree(fs.firm_tree(formula_of("amount"), partitioned), expected)
        processes = client.run(os.getpid)
        assert len({os.getpid(), *processes.values()}) == 3

        def stop_a_worker_below_the_root(self, nodes, *arguments):
            if nodes[0].depth == 1:
                held = client.has_what()
                stopped.append(max(held, key=lambda worker: len(held[worker])))
                assert held[stopped[0]]
                os.kill(processes[stopped[0]], signal.SIGTERM)
            expand(self, nodes, *arguments)

        monkeypatch.setattr(builder.TreeBuilder, "_expand", stop_a_worker_below_the_root)
        assert_same_tree(fs.firm_tree(formula_of("amount"), partitioned), expected)
        assert stopped[0] not in client.scheduler_info()["workers"]


def test_partitions_that_change_between_passes_are_refused(partitioned):
    noisy = partitioned.map_partitions(lambda rows: rows.assign(age=np.random.rand(len(rows))))  # noqa: NPY002
    with pytest.raises(fs.DataError, match="changed between two passes"):
        fs.firm_tree("bought ~ age", noisy)
    shuffled = partitioned.map_partitions(lambda rows: rows.sample(frac=1))
    assert len(fs.firm_tree("bought ~ income", shuffled, max_depth=1).nodes) > 1
