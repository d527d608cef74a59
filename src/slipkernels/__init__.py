"""Reductions, matmul and LSTM. Functions take NumPy or CuPy arrays and return the same kind."""

from ._lstm import lstm
from ._lstm_phases import LstmPass
from ._matmul import matmul
from ._reductions import max, mean, min, norm, sum

__all__ = ["LstmPass", "lstm", "matmul", "max", "mean", "min", "norm", "sum"]
