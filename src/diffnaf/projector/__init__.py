"""The cone-beam projector and its adjoint, on the CPU and on CUDA."""

from diffnaf.projector.operator import Projector

__all__ = ["Projector"]
