"""Whatever a recording may hold, the screen shows it or leaves it out."""

import io
import json
import random

import msgspec
import pytest
from textual.geometry import Size

from dstop.analysis import Analysis
from dstop.feed.base import Feed
from dstop.recording.format import VERSION
from dstop.recording.reader import RecordingReader
from tests.support.screen import SLOWER, dashboard
from tests.support.synthetic import GIB, SimulatedRun

NUMBERS = (0, 1, -5, 7, 1e-9, 0.001, 1e5, 999_999_999, 2**62, 1e300, None)
WORDS = ("", " ", "\x1b[2J", "訓" * 300, "a " * 200, None)


def mutated(value, noise, chance):
    if isinstance(value, dict):
        return {key: item if key == "type" else mutated(item, noise, chance) for key, item in value.items()}
    if isinstance(value, list):
        return [] if noise.random() < chance else [mutated(item, noise, chance) for item in value]
    return noise.choice(WORDS if isinstance(value, str) else NUMBERS) if noise.random() < chance else value


@pytest.mark.parametrize("seed", range(4))
def test_odd_values_do_no_harm(seed):
    noise = random.Random(seed)
    run = SimulatedRun(40, gpus=seed % 3, steps_per_epoch=6, validation_steps=2, other_gpu_memory_kib=GIB)
    records = [json.loads(msgspec.json.encode(record)) for record in run.add(5, SLOWER).say(5, "hello").end(code=1)]
    lines = [{"type": "dstop-recording", "version": VERSION}]
    lines += [mutated(record, noise, 0.15 if len(str(record)) < 500 else 0.02) for record in records]
    analysis = Analysis()
    analysis.add(RecordingReader(io.BytesIO("".join(json.dumps(line) + "\n" for line in lines).encode()), "odd"))
    assert analysis.timeline.samples

    with dashboard(Feed(analysis), replay=True) as session:

        def look_everywhere(screen=session.screen):
            for page in (None, "gpu", "steps", "findings", "epochs", "processes", "output"):
                screen.page = page
                for size in (Size(40, 12), Size(200, 12), Size(120, 40)):
                    screen.draw_at(size)
                    screen.action_first()
                    screen.action_epoch(1)
                    screen.action_finding(1)
                    screen.action_zoom(noise.choice((-1, 1)))
                    screen.action_last()

        session.call(look_everywhere)
        assert "q quit" in session.text()
