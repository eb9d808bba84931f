"""diff-naf-plus: the TV volume, refined by a 3D network as far as withheld views confirm."""
