import io
import json
import os
import shlex
import subprocess
import sys

import pandas as pd
import pytest

import fissure as fs
from fissure.cli.main import main
from tests.cases import ROOT

DATA = ROOT / "data"
TITANIC = [DATA / "titanic.csv", "Survived ~ Treatment | Age + Gender + Class"]
EMV = [DATA / "firm_head_injury_emv.csv", "outcome ~ emv", "--type", "emv=floating"]
MANDIBLE = [DATA / "mandible.csv", "length ~ age"]
WOOL = [DATA / "wool.csv", "cycles ~ len + amp + load"]


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        returned = main(list(map(str, arguments)))
        out, err = capfd.readouterr()
        assert returned == status, err
        if status:
            assert out == ""
            assert "Traceback" not in err
            return err
        return json.loads(out) if "--json" in arguments else out

    return run


def leaves(result):
    return [node for node in result["nodes"] if not node["children"]]


def test_mob_gives_the_titanic_tree(run):
    tree = run("mob", *TITANIC, "--model", "logistic", "--prune", "bic", "--json")
    assert [leaf["n"] for leaf in leaves(tree)] == [706, 285, 1210]


def test_firm_gives_the_head_injury_groups(run):
    groups = run("firm", *EMV, "--json")["nodes"][0]["split"]["groups"]
    assert list(map(set, groups)) == [{1, 2}, {3, 4, 5}, {6, None}, {7}]


def test_forward_counts_rows_from_one(run):
    assert {165, 166} <= set(
        run("forward", *MANDIBLE, "--spread", "constant", "--json")["outliers"]
    )


def test_id_labels_rows_and_stays_out_of_the_dot(run, tmp_path):
    table = fs.read(MANDIBLE[0])
    table.insert(0, "case", [f"c{row}" for row in range(1, len(table) + 1)])
    table.to_csv("labelled.csv", index=False)
    flags = "--spread", "constant", "--json"
    plain = run("forward", *MANDIBLE, *flags)["outliers"]
    labelled = run("forward", "labelled.csv", "length ~ .", "--id", "case", *flags)["outliers"]
    assert labelled == sorted(f"c{row}" for row in plain)


def test_start_takes_row_labels(run):
    curves = run("forward", *MANDIBLE, "--start", "10,90,120", "--show", "moves", "--json")
    assert {move["row"] for move in curves["moves"][:3]} == {10, 90, 120}


def test_diagnose_finds_the_logarithm_of_wool(run):
    (finding,) = run("diagnose", *WOOL, "--json")["findings"]
    assert (finding["kind"], finding["evidence"]["lambda"]) == ("transformation", 0)


def test_a_diagnosis_next_commands_run_on_the_same_reading(run, tmp_path):
    wages = pd.read_csv(DATA / "cps1985.csv").rename(columns={"wage": "wage $"})
    wages.to_csv("my wages.csv", sep=";", decimal=",", index=False)
    reading = ["--decimal", ",", "--no-day-first", "--missing", "-99", "--type", "sector=nominal"]
    formula = "`wage $` ~ education + experience | gender + union + sector"
    text = run("diagnose", "my wages.csv", formula, *reading)
    commands = [shlex.split(line)[2:] for line in text.splitlines() if "Next: fissure" in line]
    assert [words[0] for words in commands] == ["fan", "mob", "forward", "forward"]
    for words in commands:
        assert {"--missing=-99", "--type=sector=nominal", "--no-day-first"} <= set(words)
        assert "534" in run(*words)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_output_is_utf_8_whatever_the_locale(encoding):
    command = [sys.executable, "-m", "fissure", "firm", *EMV]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    assert "└──" in subprocess.check_output(command, env=environment).decode()


def test_a_flag_overrides_its_rule_set_and_no_other(run):
    options = run("firm", *EMV, "--rules", "chaid", "--max-depth", "1", "--resplit", "--json")
    assert (options["options"]["max_depth"], options["options"]["resplit"]) == (1, True)
    assert options["options"]["pair_variance"] == "pair"
    assert not run("firm", *EMV, "--no-calibrate", "--json")["options"]["calibrate"]


def test_missing_names_a_marker_or_what_a_model_tree_does_with_such_rows(run, tmp_path):
    (tmp_path / "t.csv").write_text("y,z\n" + "".join(f"{100 + i},{i % 9}\n" for i in range(90)))
    marked = ["mob", "t.csv", "y ~ z", "--missing", "8", "--json"]
    assert run(*marked)["sample"]["n_used"] == 90
    assert run(*marked, "--missing", "drop")["sample"]["dropped"] == {"missing z": 10}


def test_levels_cutpoints_costs_and_forced_splits(run):
    tree = run(
        *("firm", DATA / "cps1985.csv", "union ~ wage + sector", "--type", "wage=numeric:5,10"),
        *("--type", "sector=ordinal:other,manufacturing,construction", "--costs", "yes:no=9"),
        *("--force", "1=sector:other|manufacturing,construction", "--json"),
    )
    assert tree["nodes"][0]["split"]["groups"] == [["other"], ["manufacturing", "construction"]]
    assert tree["nodes"][0]["class"] == "yes"
    assert tree["variables"][0]["cutpoints"] == [5, 10]


def test_checks_and_tables_join_the_result(run, tmp_path):
    flags = ["--model", "logistic", "--folds", "3", "--n-resamples", "5", "--report", "r.html"]
    shown = [
        flag
        for name in ("gains", "confusion", "changes", "importance")
        for flag in ("--show", name)
    ]
    result = run("mob", *TITANIC, *flags, *shown, "--json")
    assert result["validation"]["losses"][0]["upper"] < 0
    assert result["gains"][-1]["cumulative_gain"] == pytest.approx(1)
    assert sum(row["No"] + row["Yes"] for row in result["confusion"]) == 2201
    report = (tmp_path / "r.html").read_text(encoding="utf-8")
    for heading in ("3-fold cross-validation", "Stability over 5", "Gains and lift", "importance"):
        assert heading in report
    assert "3-fold cross-validation" in run("mob", *TITANIC, *flags[:4], *shown)


def test_a_saved_tree_predicts_exports_and_shows(run):
    printed = run("firm", *EMV, "--save", "tree.json")
    assert run("show", "tree.json") == printed
    scores = pd.read_csv(io.StringIO(run("predict", "tree.json", EMV[0])))
    assert scores["node"].tolist() == fs.load("tree.json").apply(EMV[0]).tolist()
    assert "CASE" in run("export", "tree.json", "--to", "sql", "--dialect", "sqlite")
    assert "<PMML" in run("export", "tree.json", "--to", "pmml")
    assert "emv" in run("export", "tree.json", "--to", "rules")


def test_streaming_traces_and_filling(run):
    assert run("firm", *EMV, "--stream") == run("firm", *EMV)
    assert "merge" in run("firm", *EMV, "--trace", "1:emv", "--fill-missing", "filled.csv").lower()
    assert fs.read("filled.csv")["emv"].notna().all()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["fan", *WOOL, "--lambdas", "-1,0,1"], "log(cycles)"),
        (["added-variable", *WOOL], "amp"),
        (["selection", *WOOL, "--keep", "load"], "load"),
        (["clusters", DATA / "forbes.csv", "~ .", "--n-starts", "5"], "group"),
        (["columns", DATA / "titanic.csv"], "nominal"),
        (
            [
                "forward",
                DATA / "beetles.csv",
                "cbind(killed, survived) ~ dose",
                "--model",
                "binomial",
                "--link",
                "cloglog",
            ],
            "cloglog",
        ),
        (
            [
                "forward",
                DATA / "calcium.csv",
                "cal ~ time",
                "--initial",
                "top=4",
                "--initial",
                "rate=0.1",
                "--mean",
                "top * (1 - exp(-rate * time))",
            ],
            "4.309",
        ),
    ],
)
def test_other_commands(run, arguments, expected):
    assert expected in run(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forward", MANDIBLE[0], "lenght ~ age"], "Did you mean 'length'?"),
        (["mob", TITANIC[0], "Survived"], "needs exactly one ~"),
        (["firm", "empty.csv", "y ~ x"], "empty"),
        (["firm", "absent.csv", "y ~ x"], "absent.csv"),
        (["firm", *EMV, "--type", "emv"], "COLUMN=TYPE"),
        (["firm", *EMV, "--max-depth", "deep"], "--max-depth"),
        (["firm", *EMV, "--alpha-spilt", "0.1"], "--alpha-split"),
        (["firm", *EMV, "--save", EMV[0]], "would replace"),
        (["firm", *EMV, "--report", "nowhere/r.html"], "folder does not exist"),
        (["firm", *EMV, "--plot", "tree.gif"], ".png, .svg or .pdf"),
        (["mob", *TITANIC, "--model", "cox", "--link", "log"], "no link"),
        (["forward", *MANDIBLE, "--start", "0,1"], "no row has such a label"),
        (["predict", EMV[0], EMV[0]], "model file"),
    ],
)
def test_a_mistake_gets_one_message_and_status_two(run, tmp_path, arguments, message):
    (tmp_path / "empty.csv").touch()
    error = run(*arguments, status=2)
    assert message in error
    assert error.count("fissure:") == 1


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from fissure.cli.main import main; main(['firm', '--help']); "
        "assert not {'numpy', 'pandas', 'numba'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--alpha-merge" in done.stdout


def test_standard_input():
    command = [sys.executable, "-m", "fissure", "columns", "-", "--json"]
    done = subprocess.run(command, input=b"a;b\n1,5;x\n2;y\n", capture_output=True, check=True)
    assert [column["type"] for column in json.loads(done.stdout)["columns"]] == [
        "numeric",
        "nominal",
    ]


def test_an_interrupt_inside_a_kernel_is_still_an_interrupt(monkeypatch, capsys):
    def interrupted():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    monkeypatch.setattr("fissure.cli.main._app", interrupted)
    assert main(["--version"]) == 130
    assert capsys.readouterr().err == "fissure: interrupted\n"


def test_audit_streams_a_file_to_the_same_result(run):
    rows = pd.read_csv(DATA / "cps1985.csv").assign(guess=lambda rows: 0.7 * rows["education"])
    rows.to_csv("rows.csv", index=False, sep=";")
    words = ["audit", "rows.csv", "wage ~ gender", "--predicted", "guess", "--delimiter", ";"]
    whole = run(*words)
    assert "gender" in whole
    assert run(*words, "--stream") == whole
    assert "keeps no rows" in run(*words, "--stream", "--id", "region", status=2)
