"""Writes the dashboards' JSON, into ../grafana or the folder that is named."""

import argparse
import json
from pathlib import Path

import chargeback
import contention
import device
import fleet
import pipeline
import tenant
from grafana_foundation_sdk.cog.encoder import JSONEncoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).resolve().parents[1] / "grafana")
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for module in (fleet, tenant, device, contention, chargeback, pipeline):
        text = json.dumps(module.build(), cls=JSONEncoder, indent=2, sort_keys=True)
        (folder / f"{module.__name__}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
