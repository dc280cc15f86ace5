"""Write the published schema and, for a new format, the files that later releases must read."""

import json
from pathlib import Path

import fissure as fs
from fissure.storage.model_file import FORMAT_VERSION, json_schema
from tests.cases import ROOT
from tests.storage.examples import NAMES, example_table, example_tree, other_examples, predictions

if __name__ == "__main__":
    schema = json.dumps(json_schema(), indent=1)
    (ROOT / "docs" / "model-file.schema.json").write_text(schema + "\n")
    folder = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    if not folder.exists():
        folder.mkdir()
        example_table(8, seed=1).to_csv(folder / "rows.csv", index=False)
        expected = {}
        for name, result in (
            {name: example_tree(name) for name in NAMES} | other_examples()
        ).items():
            result.save(folder / f"{name}.json", **({"baseline": True} if name == "cox" else {}))
            found = predictions(fs.load(folder / f"{name}.json"), fs.read(folder / "rows.csv"))
            expected[name] = {kind: values.ravel().tolist() for kind, values in found.items()}
        (folder / "predictions.json").write_text(json.dumps(expected) + "\n")
