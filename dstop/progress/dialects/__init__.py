"""One small file for each way of printing progress."""

from dstop.progress.dialects.base import Dialect
from dstop.progress.dialects.deepspeech import DeepSpeech
from dstop.progress.dialects.deepspeech04 import DeepSpeech04
from dstop.progress.dialects.keras import Keras
from dstop.progress.dialects.lightning import Lightning
from dstop.progress.dialects.plain import Plain
from dstop.progress.dialects.tqdm import Tqdm
from dstop.progress.dialects.transformers import Transformers


def make_dialects(regex: str | None) -> list[Dialect]:
    """The readers for one stream, most particular first: the first to recognise a line takes it."""
    if regex is not None:
        from dstop.progress.dialects.custom import Custom

        return [Custom(regex)]
    return [DeepSpeech(), Lightning(), Tqdm(), Transformers(), Keras(), DeepSpeech04(), Plain()]
