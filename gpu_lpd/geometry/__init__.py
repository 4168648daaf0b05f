"""Boxes, quadrilaterals and image regions."""
