"""Re-exports the built-in stages, and lists those that a saved run can hold."""

from workbench.sampling.basic import DynamicTemperature, Greedy, MinP, Temperature, TopK, TopP
from workbench.sampling.bias import LogitBias
from workbench.sampling.generation_config import ConfigStage, stages_from_config
from workbench.sampling.mirostat import Mirostat1, Mirostat2
from workbench.sampling.processors import ProcessorStage
from workbench.sampling.repetition import (
    DRY,
    FrequencyPenalty,
    NoRepeatNGram,
    PresencePenalty,
    RepetitionPenalty,
)
from workbench.sampling.truncation import XTC, Epsilon, Eta, PLess, TopH, TopNSigma, Typical
from workbench.sampling.watermark import Detection, Watermark

__all__ = [
    "DRY",
    "XTC",
    "Detection",
    "DynamicTemperature",
    "Epsilon",
    "Eta",
    "FrequencyPenalty",
    "Greedy",
    "LogitBias",
    "MinP",
    "Mirostat1",
    "Mirostat2",
    "NoRepeatNGram",
    "PLess",
    "PresencePenalty",
    "ProcessorStage",
    "RepetitionPenalty",
    "Temperature",
    "TopH",
    "TopK",
    "TopNSigma",
    "TopP",
    "Typical",
    "Watermark",
    "stages_from_config",
]

STORED: tuple[type, ...] = (
    ConfigStage,
    DRY,
    Detection,
    DynamicTemperature,
    Epsilon,
    Eta,
    FrequencyPenalty,
    Greedy,
    LogitBias,
    MinP,
    Mirostat1,
    Mirostat2,
    NoRepeatNGram,
    PLess,
    PresencePenalty,
    RepetitionPenalty,
    Temperature,
    TopH,
    TopK,
    TopNSigma,
    TopP,
    Typical,
    Watermark,
    XTC,
)
"""The dataclasses that a saved run holds by name and fields, which therefore never change."""
