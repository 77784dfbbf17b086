"""Stands in for the twenty stores. `python deliver.py dev 2027-03-01` writes that day's files to inbox/dev."""

import random
import sys
from pathlib import Path

from ruamel.yaml import YAML


def deliver(project: Path, env: str, day: str) -> None:
    for store in YAML().load(project / "specs/main.yaml")["lists"]["stores"]:
        numbers = random.Random(f"{env} {store} {day}")
        skus = [f"A{number}" for number in range(100, 100 + numbers.randint(30, 40))]
        sales = [f"{sku},{numbers.randint(1, 9)},{numbers.randint(100, 9999) / 100:.2f}" for sku in skus]
        stock = [f"{sku},{numbers.randint(0, 500)}" for sku in skus]
        folder = project / "inbox" / env / store
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"sales_{day}.csv").write_text("\n".join(["sku,quantity,total", *sales, ""]))
        (folder / f"stock_{day}.csv").write_text("\n".join(["sku,on_hand", *stock, ""]))


if __name__ == "__main__":
    deliver(Path(__file__).parent, *sys.argv[1:])
