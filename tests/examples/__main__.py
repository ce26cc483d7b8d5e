import sys
from importlib import import_module
from pathlib import Path

from tests.support.cli import ROOT
from tests.support.recordings import record

EXAMPLES = ROOT / "dstop" / "demo" / "examples"
CASES = sorted(path.stem.removeprefix("case_") for path in Path(__file__).parent.glob("case_*.py"))

for case in sys.argv[1:] or CASES:
    records = import_module(f"tests.examples.case_{case.lower()}").records()
    path = EXAMPLES / f"{case.upper()}.jsonl.gz"
    path.write_bytes(record([records]))
    print(f"{path.relative_to(ROOT)}: {path.stat().st_size:,} bytes")
