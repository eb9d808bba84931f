"""Cone-beam CT from very few views. Lengths are in millimetres and attenuation in 1/mm.

scan = diffnaf.load_scan("my_scan", views=20)
diffnaf.save_volume(diffnaf.reconstruct(scan), "volume.nii.gz")
"""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that the command starts without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
