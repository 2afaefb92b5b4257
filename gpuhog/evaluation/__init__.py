"""How well a detector finds labelled objects."""

from gpuhog.evaluation.scoring import Evaluation, Figures, evaluate, summarise
