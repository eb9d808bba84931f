"""Geometry from and to other toolkits, none of which is imported. Their lengths are taken as millimetres."""
